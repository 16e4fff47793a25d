"""A few frames that stand for all, where each costs a pass of the encoder."""

import numpy as np
from numpy.random import Generator

from turnprobe.extract.frames import GRACE_FRAMES, MAIN_COLLAR, Bools, Ints
from turnprobe.probes.targets import Frames, collar_labels

RANDOM_FRAMES = 2  # of each cut, for the controls


def has_grace(frames: Frames) -> Bools:
    """Leave out a cut's last frame: it has met the end of the file, which a live system never does."""
    return frames.position < frames.cut_lengths[frames.cut] - GRACE_FRAMES


def draw_sample(frames: Frames, cuts: Ints, frames_per_cut: int, rng: Generator) -> tuple[Ints, Bools]:
    """Return rows in order, and which are scored. Those are drawn evenly from all frames of each class."""
    eligible, labels = np.isin(frames.cut, cuts) & has_grace(frames), collar_labels(frames, MAIN_COLLAR)
    classes = [np.flatnonzero(eligible & (labels == label)) for label in (0, 1)]
    size = min(frames_per_cut * len(cuts) // 2, *map(len, classes))
    scored = np.concatenate([rng.choice(members, size, replace=False) for members in classes])
    owners = np.repeat(np.unique(frames.cut[scored]), RANDOM_FRAMES)
    firsts = np.cumsum(frames.cut_lengths) - frames.cut_lengths
    rows = np.concatenate([scored, firsts[owners] + rng.integers(frames.cut_lengths[owners] - GRACE_FRAMES)])
    order = np.argsort(rows, kind="stable")
    return rows[order], order < len(scored)


def sampled_frames(frames: Frames, rows: Ints, scored: Bools) -> Frames:
    cuts, lengths = np.unique(frames.cut[rows], return_counts=True)
    return Frames(lengths, frames.turn_ends[cuts], frames.cut_speakers[cuts], scored, frames.position[rows])
