"""A few frames that stand for all, where each costs a pass of the encoder."""

import numpy as np
from numpy.random import Generator

from turnprobe.extract.frames import DROPPED, GRACE_FRAMES, Bools, Ints, classes_of
from turnprobe.probes.layout import Frames
from turnprobe.probes.targets.target import Target

RANDOM_FRAMES = 2  # of each cut, for the controls


def has_grace(frames: Frames) -> Bools:
    """Leave out a cut's last frame: it has met the end of the file, which a live system never does."""
    return frames.position < frames.cut_lengths[frames.cut] - GRACE_FRAMES


def draw_sample(target: Target, cuts: Ints, frames_per_cut: int, rng: Generator) -> tuple[Ints, Bools]:
    """Return rows of the cache in order, and which are scored. Those are drawn evenly from each class.

    A target that has only a few frames of each cut is taken whole.
    """
    frames = target.frames
    if target.rows is not None:
        rows = target.rows[np.isin(frames.cut, cuts)]
        return rows, np.ones(len(rows), bool)
    classes = np.where(np.isin(frames.cut, cuts) & has_grace(frames), classes_of(target.labels), DROPPED)
    scored = evenly_drawn(classes, target.class_count, frames_per_cut * len(cuts), target.is_plentiful, rng)
    owners = np.repeat(np.unique(frames.cut[scored]), RANDOM_FRAMES)
    rows = np.concatenate([scored, frames.firsts[owners] + rng.integers(frames.cut_lengths[owners] - GRACE_FRAMES)])
    order = np.argsort(rows, kind="stable")
    return rows[order], order < len(scored)


def evenly_drawn(classes: Ints, count: int, most: int, equally: bool, rng: Generator) -> Ints:
    """Draw up to an even share of `most` from each class. With `equally`, none gives more than the smallest has."""
    members = [np.flatnonzero(classes == number) for number in range(count)]
    size = min(most // count, *map(len, members)) if equally else most // count
    return np.concatenate([rng.choice(rows, min(size, len(rows)), replace=False) for rows in members])


def sampled(target: Target, rows: Ints, scored: Bools) -> Target:
    """Return the target at what `draw_sample` gave."""
    if target.rows is not None:
        places = np.flatnonzero(np.isin(target.rows, rows))
        return target.at(places, np.ones(len(places), bool), target.frames.at(places))
    frames = target.frames
    cuts, lengths = np.unique(frames.cut[rows], return_counts=True)
    return target.at(rows, scored, Frames(lengths, frames.cut_speakers[cuts], frames.position[rows], ~scored))


def with_grace(target: Target) -> Target:
    """Return the target without the frames that no live system has."""
    if target.rows is not None:
        return target
    return target.at(target.cache_rows, has_grace(target.frames), target.frames)
