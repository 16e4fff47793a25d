"""What a gain must not owe itself to: elapsed time, and what the layer already holds."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import SplineTransformer
from sklearn.utils.validation import check_is_fitted, validate_data

from turnprobe.extract.frames import Floats, Ints
from turnprobe.probes.estimators.ridge import RidgeProbe

_CLOCK_KNOTS = 5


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
