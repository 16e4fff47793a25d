"""The paper's target: a collar of frames around each turn's end.

     negative          guard        positive          dropped
────────────────────|· · · · ·|■■■■■■■■■■■■■■■■■■■■■|· · · · · ·
                            k*−W          k*        k*+W
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from turnprobe.extract.frames import DROPPED, FRAME_RATE, Ints, frame_at
from turnprobe.probes.controls import TIME_SHIFT
from turnprobe.probes.layout import Frames
from turnprobe.probes.targets.target import Meaning, Target

TURN_END = "turn-end"
MAIN_COLLAR, AFTER = "10", "after"  # W in frames, as the tables write it; or all frames from the end on
GUARD_FRAMES = 5
NO_TURN_END = 1 << 24  # the k* of a turn that goes on after its cut: all of its frames are negative

_MOST_SHORT_TURNS = 0.9


def turn_end_target(frames: Frames, turn_ends: Ints) -> Target:
    """`turn_ends` has each cut's k*."""
    labels_under = partial(collar_labels, frames, turn_ends)
    labels, speakers = labels_under(MAIN_COLLAR), frames.cut_speakers.max() + 1
    negatives, positives = (np.bincount(frames.speaker, labels == label, speakers) > 0 for label in (0, 1))
    goes_on = np.bincount(frames.cut_speakers, turn_ends == NO_TURN_END, speakers) > 0
    return Target(
        frames,
        labels,
        TIME_SHIFT,
        gives_clock=True,
        meaning=Meaning("turn ends", "frame", ("mid-turn", "turn end")),
        collars=(MAIN_COLLAR, "5", "15", AFTER),
        labels_under=labels_under,
        complete_speakers=negatives & (positives | goes_on),
    )


def turn_end_frames(cuts: pd.DataFrame) -> Ints:
    lengths = cuts["turn_end"] - cuts["start"]
    return np.array([NO_TURN_END if np.isnan(seconds) else frame_at(seconds) for seconds in lengths])


def collar_labels(frames: Frames, turn_ends: Ints, collar: str) -> Ints:
    """Return 1, 0 or DROPPED for each frame."""
    past_end = frames.position - turn_ends[frames.cut]
    if collar == AFTER:
        return (past_end >= 0).astype(np.int8)
    is_near, is_before = np.abs(past_end) <= int(collar), past_end < -int(collar) - GUARD_FRAMES
    return np.select([is_near, is_before], [1, 0], DROPPED).astype(np.int8)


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
