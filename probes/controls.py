"""What keeps a gain honest: the time shift or its like, the clock, and taking out what is already held."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import SplineTransformer
from sklearn.utils.validation import check_is_fitted, validate_data

from turnprobe.extract.frames import Floats, Ints, positions_in_cuts
from turnprobe.probes.estimators.ridge import RidgeProbe
from turnprobe.probes.layout import Frames

_CLOCK_KNOTS = 5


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


def group_means(values: Floats, groups: Ints) -> Floats:
    """Return the mean of `values` (frames, dims) in each group, numbered from 0."""
    shares = (1 / np.bincount(groups)[groups]).astype(values.dtype)
    return sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ values


def clock_table(fit_positions: Ints, longest: int) -> Floats:
    """Return (longest, 7): a cubic spline basis of log frames since the cut began, for each position."""
    knots = np.unique(np.quantile(np.log1p(fit_positions), np.linspace(0, 1, _CLOCK_KNOTS)))
    return SplineTransformer(knots=knots[:, None]).fit_transform(np.log1p(np.arange(max(longest, 2)))[:, None])


class Residualiser(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Predicts added columns `y` from the alone input `X`. What is left, `y − predict(X)`, is new.

    `groups` names each frame's cut. Cut means are taken from both sides before fitting, so that a speaker cue
    that merely travels with `X` between cuts is not subtracted as if it moved in time with it.

    Parameters
    ----------
    alpha : the ridge penalty per frame, for standardised `X`. None chooses each column's by cross-validation over
        `groups`, or over `speakers` if those are given, which a small sample needs.
    """

    def __init__(self, alpha: float | None = 1e-3) -> None:
        self.alpha = alpha

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, speakers: ArrayLike | None = None
    ) -> Self:
        held, added = validate_data(self, X, y, dtype=(np.float64, np.float32), multi_output=True, y_numeric=True)
        columns = added.reshape(len(added), -1).astype(held.dtype)
        cuts = np.unique(np.zeros(len(held)) if groups is None else groups, return_inverse=True)[1]
        within = group_means(held, cuts)[cuts]
        np.subtract(held, within, out=within)
        ridge = RidgeProbe(None if self.alpha is None else [self.alpha * len(held)], copy_X=False)
        ridge.fit(within, columns - group_means(columns, cuts)[cuts], groups if speakers is None else speakers)
        self.coef_ = ridge.coef_.reshape(*added.shape[1:], -1)
        self.intercept_ = added.mean(axis=0, dtype=held.dtype) - self.coef_ @ held.mean(axis=0)
        return self

    def predict(self, X: ArrayLike) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, dtype=(np.float64, np.float32), reset=False) @ self.coef_.T + self.intercept_
