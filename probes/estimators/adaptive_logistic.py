"""The strict protocol's logistic detector, which gives the added stream penalties of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from turnprobe.extract.frames import Floats, Ints, Labels, classes_of
from turnprobe.probes.estimators.column_penalties import inverse_penalties
from turnprobe.probes.estimators.folds import fold_numbers
from turnprobe.probes.estimators.logistic import LogisticProbe, Sample, Tuning

_SHARES = (1.0, 0.3, 0.1, 0.02, 0.003, 0.0003)
_CLOSE_ENOUGH_FOR_A_SHARE = 1e-5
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
        columns, shares = [alone.added_columns(block) * stretch for block in blocks], np.ones(len(blocks), shared.dtype)
        if self.balanced and len(stretch):
            # Under the joint fit's penalty a control would overfit, and the corrected gain count that as a gain.
            for first in range(min(len(blocks), 2)):
                shares[first:] = alone._tested_share(sample, columns[first], folds, tuning)
            alone.added_C_ = shares[0] * alone.added_C_
        others = alone._fit_beside(sample, list(map(np.multiply, columns, np.sqrt(shares))), alone)
        for member, share in zip(others, shares, strict=True):
            member.coef_[:, shared.shape[1] :] *= np.sqrt(share) * stretch
        return [alone, *others]

    def _tested_share(self, sample: Sample, added: Floats, folds: Ints, tuning: Tuning) -> float:
        """Return the share of the added `C` that does best in whole fits.

        One Newton step cannot overfit as they can, and a scarce class of great weight makes them do so.
        """
        start, best = np.pad(tuning.fold_coefficients, ((0, 0), (0, 0), (0, added.shape[1]))), (np.inf, 1.0)
        for share in _SHARES:
            widened = replace(sample, shared=np.hstack([sample.shared, share**0.5 * added]))
            (bits,), _ = widened.cross_validated(folds, [self.C_], start, tolerance=_CLOSE_ENOUGH_FOR_A_SHARE)
            if bits >= best[0]:
                break
            best = bits, share
        return best[1]
