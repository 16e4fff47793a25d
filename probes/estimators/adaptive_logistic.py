"""The strict protocol's logistic detector, which gives the added stream penalties of its own."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from turnprobe.extract.frames import Floats, Ints, Labels, classes_of
from turnprobe.probes.estimators.column_penalties import inverse_penalties
from turnprobe.probes.estimators.folds import fold_numbers
from turnprobe.probes.estimators.logistic import LogisticProbe

_IDLE = 0.04  # A column whose C times the rows is under this would get a hundredth of its weight.


def with_magnitudes(added: Floats) -> Floats:
    """Put each column's size beside it, for a cue that rises in some cuts and falls in others."""
    return np.hstack([added, _to_magnitudes(added.copy())])


def _to_magnitudes(values: Floats) -> Floats:
    """Work in place. It is the square near 0 and then grows linearly, so that an outlier does not swamp it."""
    values *= values
    values += 1
    np.sqrt(values, out=values)
    values -= 1
    values *= 2
    return values


class AdaptiveLogisticProbe(LogisticProbe):
    """The shared columns keep the penalty tuned for them alone. A block is read with its magnitudes.

    Attributes
    ----------
    added_C_ : the inverse penalty of each added column, and then of each one's magnitude.
    """

    # A wide layer's heavy penalty would smother the clock, and leave a frame counter something to add.
    clock_stretch = 10
    added_C_: Floats
    _kept: Ints

    def added_columns(self, block: Floats) -> Floats:
        columns = block.T[self._kept % block.shape[1]]
        _to_magnitudes(columns[np.searchsorted(self._kept, block.shape[1]) :])
        return columns.T

    def fit_family(self, shared: Floats, blocks: Sequence[Floats], labels: Labels, groups: Ints | None) -> list[Self]:
        if not blocks:
            return super().fit_family(shared, blocks, labels, groups)
        sample, folds = self._sample(shared, labels), fold_numbers(len(labels), groups, self.folds, classes_of(labels))
        alone, tuning = self._fit_tuned(sample, folds, None)
        assert tuning
        by_fold = sample.problems(np.ones(len(tuning.fold_coefficients))).scores(tuning.fold_coefficients)
        held_out, weights = by_fold[folds, :, np.arange(len(folds))].T, np.broadcast_to(sample.weights(), len(folds))
        alone.added_C_ = inverse_penalties(held_out, sample.likelihood, weights, with_magnitudes(blocks[0]), folds)
        alone._kept = np.flatnonzero(alone.added_C_ * len(labels) > _IDLE)

        # Stretching a column lightens its penalty.
        stretch = np.sqrt(alone.added_C_[alone._kept] / alone.C_).astype(shared.dtype)
        others = alone._fit_beside(sample, [alone.added_columns(block) * stretch for block in blocks], alone)
        for member in others:
            member.coef_[:, shared.shape[1] :] *= stretch
        return [alone, *others]
