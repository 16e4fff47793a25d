"""Where each frame lies, and its label.

     negative          guard        positive          dropped
────────────────────|· · · · ·|■■■■■■■■■■■■■■■■■■■■■|· · · · · ·
                            k*−W          k*        k*+W
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from turnprobe.extract.frames import FRAME_RATE, MAIN_COLLAR, Bools, Ints, frame_at, positions_in_cuts

AFTER = "after"
GUARD_FRAMES = 5
DROPPED = -1
_MOST_SHORT_TURNS = 0.9
NO_TURN_END = 1 << 24  # the k* of a turn that goes on after its cut: all of its frames are negative


@dataclass(frozen=True)
class Frames:
    """Cuts laid end to end, whole or as a sample of their frames. The first three fields have a value per cut."""

    cut_lengths: Ints
    turn_ends: Ints  # k*
    cut_speakers: Ints  # numbered from 0
    scored: Bools | None = None  # frames that may have a label, if not all
    sampled_positions: Ints | None = None  # where a sample's frames lie in their cuts; its unscored ones are random

    @cached_property
    def cut(self) -> Ints:
        return np.repeat(np.arange(len(self.cut_lengths)), self.cut_lengths)

    @cached_property
    def position(self) -> Ints:
        return positions_in_cuts(self.cut_lengths) if self.sampled_positions is None else self.sampled_positions

    @property
    def past_end(self) -> Ints:
        return self.position - self.turn_ends[self.cut]

    @cached_property
    def speaker(self) -> Ints:
        return self.cut_speakers[self.cut]


def too_short(turn_seconds: Sequence[float]) -> str | None:
    """Say why turns of these lengths cannot be probed, if nearly all lack a negative frame."""
    before_negatives = int(MAIN_COLLAR) + GUARD_FRAMES
    short = sum(frame_at(seconds) <= before_negatives for seconds in turn_seconds if not np.isnan(seconds))
    if short <= _MOST_SHORT_TURNS * len(turn_seconds):
        return None
    return (
        f"{short} of {len(turn_seconds)} turns last {before_negatives / FRAME_RATE:g} s or less. `probe` tells a "
        "turn's end from its speech before that, and these have none. It needs a corpus with longer turns too."
    )


def collar_labels(frames: Frames, collar: str) -> Ints:
    """Return 1, 0 or DROPPED for each frame. `collar` is W in frames, or "after"."""
    past_end = frames.past_end
    if collar == AFTER:
        labels = (past_end >= 0).astype(int)
    else:
        labels = np.select([np.abs(past_end) <= int(collar), past_end < -int(collar) - GUARD_FRAMES], [1, 0], DROPPED)
    return (labels if frames.scored is None else np.where(frames.scored, labels, DROPPED)).astype(np.int8)
