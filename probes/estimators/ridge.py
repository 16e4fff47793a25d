"""Ridge regression with a penalty for each target, chosen on held-out speakers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from turnprobe.extract.frames import Floats
from turnprobe.probes.estimators.detector import FLOAT_TYPES
from turnprobe.probes.estimators.folds import fold_numbers

PENALTIES_PER_ROW = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 1e3)

_BLOCK_COLUMNS = 192


class RidgeProbe(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The model of scikit-learn's `Ridge`. One Gram matrix per fold serves every penalty and target.

    Parameters
    ----------
    alphas : the penalties to choose from. The default suits standardised input: 1e-4 to 1e3 times the rows.
    folds : how many folds. Those of `groups` keep each group whole.
    copy_X : if false, `X` is centred in place.

    Attributes
    ----------
    coef_, intercept_ : as in scikit-learn.
    alpha_ : the penalty of each target.
    """

    def __init__(self, alphas: Sequence[float] | None = None, folds: int = 4, copy_X: bool = True) -> None:
        self.alphas = alphas
        self.folds = folds
        self.copy_X = copy_X

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        features, given = validate_data(
            self, X, y, dtype=FLOAT_TYPES, multi_output=True, y_numeric=True, copy=self.copy_X, force_writeable=True
        )
        targets = given.reshape(len(given), -1).astype(features.dtype)
        means = [values.mean(axis=0, dtype=np.float64) for values in (features, targets)]
        features -= means[0].astype(features.dtype)
        targets -= means[1].astype(features.dtype)
        gram, products = features.T @ features, features.T @ targets
        alphas = np.array(PENALTIES_PER_ROW) * len(features) if self.alphas is None else np.array(self.alphas, float)

        errors = np.zeros((len(alphas), targets.shape[1]))
        folds = fold_numbers(len(features), groups if len(alphas) > 1 else None, self.folds)
        for fold in range(folds.max() + 1) if len(alphas) > 1 and folds.any() else ():
            errors += _held_out_errors(
                gram, products, features[folds == fold], targets[folds == fold], len(folds), alphas
            )
        self.alpha_ = alphas[errors.argmin(axis=0)]

        coef = np.empty_like(products)
        for alpha in np.unique(self.alpha_):
            coef[:, self.alpha_ == alpha] = _solve(gram, products[:, self.alpha_ == alpha], alpha)
        self.coef_ = coef.reshape(-1, *given.shape[1:]).T
        self.intercept_ = (means[1] - means[0] @ coef).reshape(given.shape[1:])
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return validate_data(self, X, dtype=FLOAT_TYPES, reset=False) @ self.coef_.T + self.intercept_


def _held_out_errors(
    gram: Floats, products: Floats, features: Floats, targets: Floats, all_rows: int, alphas: Floats
) -> Floats:
    """Return (alphas, targets) of squared error on one fold, given the centred sums over all rows."""
    kept = all_rows - len(features)
    # The other folds' mean is minus this fold's sum over their count. As one more row, it re-centres their sums.
    extra_features, extra_targets = (v.sum(axis=0, keepdims=True) / kept**0.5 for v in (features, targets))
    removed = np.vstack([features, extra_features])
    fold_gram = removed.T @ removed
    np.subtract(gram, fold_gram, out=fold_gram)
    fold_products = products - removed.T @ np.vstack([targets, extra_targets])
    features += extra_features / kept**0.5
    targets += extra_targets / kept**0.5
    errors = np.full((len(alphas), targets.shape[1]), np.inf)
    for row, alpha in enumerate(alphas):
        with suppress(linalg.LinAlgError):  # A penalty lost in rounding cannot be chosen.
            errors[row] = np.square(features @ _solve(fold_gram, fold_products, alpha) - targets).sum(axis=0)
    return errors


def _solve(gram: Floats, products: Floats, alpha: float) -> Floats:
    """Solve by Cholesky, a block of columns at a time. scipy's holds Python's lock, which stalls every other thread."""
    factor = np.empty_like(gram)
    for first in range(0, len(gram), _BLOCK_COLUMNS):
        last = min(first + _BLOCK_COLUMNS, len(gram))
        panel = gram[first:, first:last] - factor[first:, :first] @ factor[first:last, :first].T
        panel[np.diag_indices(last - first)] += alpha
        factor[first:last, first:last] = corner = linalg.cholesky(panel[: last - first], lower=True, check_finite=False)
        inverse = linalg.solve_triangular(corner, np.eye(len(corner), dtype=gram.dtype), lower=True, check_finite=False)
        factor[last:, first:last] = panel[last - first :] @ inverse.T
    return linalg.cho_solve((factor.T, False), products, check_finite=False)
