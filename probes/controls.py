"""The controls: ways to move the added stream away from its labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from turnprobe.extract.frames import Ints, positions_in_cuts
from turnprobe.probes.layout import Frames


def shifted_rows(cut_lengths: Ints, rng: Generator) -> Ints:
    """Return the row order that rolls each cut by its own non-zero offset.

    Each cut keeps its values and loses their alignment with the labels, so a gain that survives is not timing.
    """
    offsets = np.repeat(rng.integers(1, np.maximum(cut_lengths, 2)), cut_lengths)
    position = positions_in_cuts(cut_lengths)
    return np.arange(len(position)) - position + (position - offsets) % np.repeat(cut_lengths, cut_lengths)


def time_shifted_rows(frames: Frames, rng: Generator) -> Ints:
    """Return the row that the time-shift control reads for each frame.

    A sample cannot be rolled: its scored frames were drawn by class, so a roll would mostly swap the classes and
    keep the timing. Each frame reads one of its cut's random frames instead, as a roll of the whole cut has it do.
    """
    if frames.random is None:
        return shifted_rows(frames.cut_lengths, rng)
    random = unbiased_rows(frames)
    counts = np.bincount(frames.cut[random])
    return random[(np.cumsum(counts) - counts)[frames.cut] + rng.integers(counts[frames.cut])]


def unbiased_rows(frames: Frames) -> Ints:
    """Return the rows that stand for their whole cuts."""
    return np.arange(len(frames.cut)) if frames.random is None else np.flatnonzero(frames.random)


def same_speaker_rows(frames: Frames, rng: Generator) -> Ints:
    """Shuffle each speaker's rows.

    A row may keep its place. If none could, a speaker with one cut of each class would always get the opposite label,
    which tells as much as the right one.
    """
    order = np.empty(len(frames.cut), int)
    order[np.argsort(frames.speaker, kind="stable")] = np.lexsort((rng.random(len(order)), frames.speaker))
    return order


def other_speaker_rows(frames: Frames, rng: Generator) -> Ints:
    """Shuffle the speakers, and give each row a random one of the speaker who takes its own one's place."""
    _, speakers, counts = np.unique(frames.speaker, return_inverse=True, return_counts=True)
    others = rng.permutation(len(counts))[speakers]
    return np.argsort(speakers, kind="stable")[(np.cumsum(counts) - counts)[others] + rng.integers(counts[others])]


@dataclass(frozen=True)
class Control:
    """A way to move the added stream that parts it from the labels, and keeps what a whole block of rows shares."""

    name: str
    rows: Callable[[Frames, Generator], Ints]
    blocks: Callable[[Frames], Ints]


TIME_SHIFT = Control("time shift", time_shifted_rows, lambda frames: frames.cut)
SAME_SPEAKER = Control("same speaker", same_speaker_rows, lambda frames: frames.speaker)
OTHER_SPEAKER = Control("other speaker", other_speaker_rows, lambda frames: np.zeros_like(frames.cut))
