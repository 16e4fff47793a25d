"""Each metric is parts that add up over speakers, then one formula. So a resample is only a set of weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from turnprobe.extract.frames import Bools, Floats, Ints

HIGHER_IS_BETTER = {"bits": False, "auc": True, "false_alarms": False}
METRICS = tuple(HIGHER_IS_BETTER)

_BLOCK_ROWS_PER_SPEAKER = 1 / 3  # where the matrix product and the rest take about as long


@dataclass(frozen=True)
class Scorer:
    """Scores any detector on fixed frames. `weights` is (draws, speakers), and each result has a value per draw."""

    labels: Ints  # 1 or 0; frames with any other label are not scored
    speakers: Ints  # numbered from 0
    weights: Floats

    def score(self, metric: str, logits: Floats, fires: Bools) -> Floats:
        return self.false_alarms(fires) if metric == "false_alarms" else getattr(self, metric)(logits)

    def bits(self, logits: Floats) -> Floats:
        """Cross-entropy per frame, with both classes weighing the same, so that chance is 1."""
        losses = [softplus(sign * logits[self._rows[label]]) for label, sign in ((0, 1), (1, -1))]
        return (self._mean(losses[0], 0) + self._mean(losses[1], 1)) / (2 * np.log(2))

    def false_alarms(self, fires: Bools) -> Floats:
        return self._mean(fires[self._rows[0]], 0)

    def auc(self, logits: Floats) -> Floats:
        pairs = concordant_pairs(
            logits[self._rows[1]], self._speakers[1], logits[self._rows[0]], self._speakers[0], self.weights.shape[1]
        )
        return quotient(np.vecdot(self.weights @ pairs, self.weights), self._totals[0] * self._totals[1])

    def _mean(self, values: np.ndarray, label: int) -> Floats:
        sums = np.bincount(self._speakers[label], values, self.weights.shape[1])
        return quotient(self.weights @ sums, self._totals[label])

    @cached_property
    def _rows(self) -> list[Ints]:
        return [np.flatnonzero(self.labels == label) for label in (0, 1)]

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
