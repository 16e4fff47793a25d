"""Each metric is parts that add up over speakers, then one formula. So a resample is only a set of weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, special

from turnprobe.extract.frames import Bools, Floats, Ints, Labels, classes_of

HIGHER_IS_BETTER = {"bits": False, "auc": True, "false_alarms": False, "r2": True}

_LEAST_SQUARED_ERROR = 1e-6  # of standardised numbers. Any less is only the rounding of a fit.
_BLOCK_ROWS_PER_SPEAKER = 1 / 3  # where the matrix product and the rest take about as long


def metrics_for(classes: int) -> tuple[str, ...]:
    """Return the metrics of labels with so many classes. Numbers count as one."""
    if classes == 2:
        return tuple(metric for metric in HIGHER_IS_BETTER if metric != "r2")
    return "bits", "auc" if classes > 2 else "r2"


@dataclass(frozen=True)
class Scorer:
    """Scores any detector on fixed frames. `weights` is (draws, speakers), and each result has a value per draw.

    `logits` is (frames,) for two classes and for numbers, and (classes, frames) for several.
    """

    labels: Labels  # Frames without one are not scored.
    speakers: Ints  # numbered from 0
    weights: Floats

    def score(self, metric: str, logits: Floats, fires: Bools) -> Floats:
        return self.false_alarms(fires) if metric == "false_alarms" else getattr(self, metric)(logits)

    def bits(self, logits: Floats) -> Floats:
        """Cross-entropy per frame, with all classes weighing the same, so that chance is log2 of their number.

        For numbers it is that of normal errors, so a gain of one bit halves their size.
        """
        if self.labels.dtype.kind == "f":
            return np.log2(2 * np.pi * np.e * self._squared_error(logits).clip(_LEAST_SQUARED_ERROR)) / 2
        if logits.ndim == 1:
            losses = {label: softplus(sign * logits[self._rows[label]]) for label, sign in ((0, 1), (1, -1))}
        else:
            losses = {label: -special.log_softmax(logits[:, self._rows[label]], 0)[label] for label in self._present}
        return np.sum([self._mean(losses[label], label) for label in losses], axis=0) / (len(losses) * np.log(2))

    def false_alarms(self, fires: Bools) -> Floats:
        return self._mean(fires[self._rows[0]], 0)

    def auc(self, logits: Floats) -> Floats:
        """For several classes, the mean of each one's against the rest."""
        if logits.ndim == 1:
            return self._auc(logits, 1)
        log_chances = special.log_softmax(logits, axis=0)
        return np.mean([self._auc(log_chances[label], label) for label in self._present], axis=0)

    def r2(self, logits: Floats) -> Floats:
        values = self.labels[self._rows[0]].astype(np.float64)
        return 1 - quotient(self._squared_error(logits), self._mean(values**2, 0) - self._mean(values, 0) ** 2)

    def _squared_error(self, logits: Floats) -> Floats:
        return self._mean(np.square(logits[self._rows[0]] - self.labels[self._rows[0]], dtype=np.float64), 0)

    def _auc(self, logits: Floats, label: int) -> Floats:
        own, rest = self._rows[label], np.concatenate(self._rows[:label] + self._rows[label + 1 :])
        pairs = concordant_pairs(
            logits[own], self._speakers[label], logits[rest], self.speakers[rest], self.weights.shape[1]
        )
        possible = self._totals[label] * (sum(self._totals) - self._totals[label])
        return quotient(np.vecdot(self.weights @ pairs, self.weights), possible)

    def _mean(self, values: np.ndarray, label: int) -> Floats:
        sums = np.bincount(self._speakers[label], values, self.weights.shape[1])
        return quotient(self.weights @ sums, self._totals[label])

    @cached_property
    def _rows(self) -> list[Ints]:
        classes = classes_of(self.labels)
        return [np.flatnonzero(classes == label) for label in range(classes.max(initial=1) + 1)]

    @cached_property
    def _present(self) -> list[int]:
        """A group of speakers may lack some of several classes."""
        return [label for label, rows in enumerate(self._rows) if len(rows)]

    @cached_property
    def _speakers(self) -> list[Ints]:
        return [self.speakers[rows] for rows in self._rows]

    @cached_property
    def _totals(self) -> list[Floats]:
        return [self.weights @ np.bincount(speakers, minlength=self.weights.shape[1]) for speakers in self._speakers]


def softplus(values: Floats) -> Floats:
    return np.log1p(np.exp(values, dtype=np.float64))


def quotient(above: Floats, below: Floats) -> Floats:
    """Divide, giving NaN for a draw with nothing to count."""
    return np.divide(above, below, out=np.full(np.broadcast(above, below).shape, np.nan), where=below > 0)


def concordant_pairs(
    positives: Floats, positive_speakers: Ints, negatives: Floats, negative_speakers: Ints, speakers: int
) -> Floats:
    """Return (speakers, speakers): how often a positive of one outscores a negative of the other. A tie is a half."""
    rising, ascending = np.argsort(positives), np.argsort(negatives)
    ordered, winners = negatives[ascending], positive_speakers[rising]
    below, up_to = (np.searchsorted(ordered, positives[rising], side) for side in ("left", "right"))
    # A tied positive counts as two halves, of which one loses its ties and the other wins them.
    tied = below < up_to
    shares = np.r_[1 - tied / 2, np.full(tied.sum(), 0.5)]
    return _wins(
        np.r_[winners, winners[tied]], np.r_[below, up_to[tied]], shares, negative_speakers[ascending], speakers
    )


def _wins(winners: Ints, beaten: Ints, shares: Floats, losers: Ints, speakers: int) -> Floats:
    """Return (winner, loser) sums of `shares`, where `winners[i]` beats each of `losers[: beaten[i]]`.

    Whole blocks of losers are counted by one matrix product, and only the few past a block's end one by one.
    """
    size = math.ceil(speakers * _BLOCK_ROWS_PER_SPEAKER)
    whole_blocks, rest = np.divmod(beaten, size)
    ends, step = np.unique(whole_blocks * size, return_inverse=True)
    loser_step = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    cells = len(ends) * speakers
    winning = np.bincount(step * speakers + winners, shares, cells).reshape(-1, speakers)
    losing = np.bincount(loser_step * speakers + losers[: len(loser_step)], minlength=cells).reshape(-1, speakers)
    wins = (winning.T @ np.cumsum(losing, axis=0, dtype=float)).ravel()

    order = np.argsort(rest.astype(np.min_scalar_type(size)), kind="stable")  # a radix sort, for a narrow type
    row, beaten, shares = winners[order] * speakers, beaten[order], shares[order]
    for back, first in enumerate(np.searchsorted(rest[order], range(1, size)), start=1):
        np.add.at(wins, row[first:] + losers[beaten[first:] - back], shares[first:])
    return wins.reshape(speakers, speakers)


def r_squared(targets: Floats, predictions: Floats, fit_mean: Floats, speakers: Ints, weights: Floats) -> Floats:
    """Return (draws, targets), against the mean of the fit speakers. A target that never varies gives NaN."""
    by_speaker = sparse.csr_array(
        (np.ones(len(speakers)), (speakers, np.arange(len(speakers)))), shape=(weights.shape[1], len(speakers))
    )
    errors, spread = (weights @ (by_speaker @ np.square(targets - guess)) for guess in (predictions, fit_mean))
    return 1 - quotient(errors, spread)


def pauses_with_alarm(fires: Bools, first_frames: Ints, end_frames: Ints) -> Bools:
    """Say for each pause whether the detector fires in it: at a frame from its first up to, but not at, its end."""
    so_far = np.r_[0, np.cumsum(fires)]
    return so_far[end_frames] > so_far[first_frames]


def with_medians(draws: Mapping[str, Floats], groups: Mapping[str, Sequence[str]]) -> dict[str, Floats]:
    """Add each group's median over its members, draw by draw. A member with no value is passed over."""
    table = pd.DataFrame(draws)
    return dict(draws) | {name: table[list(members)].median(axis=1).to_numpy() for name, members in groups.items()}
