"""Where each frame lies, and its label.

     negative          guard        positive          dropped
────────────────────|· · · · ·|■■■■■■■■■■■■■■■■■■■■■|· · · · · ·
                            k*−W          k*        k*+W
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from turnprobe.extract.frames import Ints, positions_in_cuts

MAIN_COLLAR = "10"
AFTER = "after"
GUARD_FRAMES = 5
DROPPED = -1


@dataclass(frozen=True)
class Frames:
    """Cuts laid end to end. The fields have a value per cut, and the properties one per frame."""

    cut_lengths: Ints
    turn_ends: Ints  # k*
    cut_speakers: Ints  # numbered from 0

    @cached_property
    def cut(self) -> Ints:
        return np.repeat(np.arange(len(self.cut_lengths)), self.cut_lengths)

    @cached_property
    def position(self) -> Ints:
        return positions_in_cuts(self.cut_lengths)

    @cached_property
    def speaker(self) -> Ints:
        return self.cut_speakers[self.cut]


def collar_labels(frames: Frames, collar: str) -> Ints:
    """Return 1, 0 or DROPPED for each frame. `collar` is W in frames, or "after"."""
    past_end = frames.position - frames.turn_ends[frames.cut]
    if collar == AFTER:
        return (past_end >= 0).astype(np.int8)
    width = int(collar)
    return np.select([np.abs(past_end) <= width, past_end < -width - GUARD_FRAMES], [1, 0], DROPPED).astype(np.int8)
