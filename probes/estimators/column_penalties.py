"""A penalty for each added column, so that one useful column is not smothered among many idle ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from turnprobe.extract.frames import Floats, Ints
from turnprobe.probes.estimators.likelihoods import Likelihood
from turnprobe.probes.estimators.linear_solver import with_intercept

_INVERSE_PENALTIES = 10 ** (np.arange(-12, 1) / 2)
_FAVOURS = (2, 6)  # powers of a column's weight under an even penalty


def inverse_penalties(
    logits: Floats, likelihood: Likelihood, row_weights: Floats, added: Floats, folds: Ints
) -> Floats:
    """Return a `C` for each column of `added`. `logits` (outputs, rows) are the alone detector's, held out.

    All columns get one `C`, or those that weigh more get more of it, whichever does best on held-out folds. Each trial
    is one Newton step from the alone detector, so it costs nothing that grows with the layer.
    """
    trials = [*_folds(logits, likelihood, row_weights, added, folds)]
    even = np.ones((len(trials), added.shape[1]))
    losses, weights = zip(*(trial.along(shares) for trial, shares in zip(trials, even, strict=True)), strict=True)
    best = np.sum(losses, axis=0).argmin()
    choices = [(np.sum(losses, axis=0), even)]
    # Each fold favours columns by what the other folds taught it, or its loss would flatter the choice.
    sizes = np.linalg.norm([by_penalty[best] for by_penalty in weights], axis=1)
    sizes /= sizes.max(axis=1, keepdims=True) + np.finfo(float).tiny
    for power in _FAVOURS:
        losses = tuple(trial.along(shares)[0] for trial, shares in zip(trials, sizes**power, strict=True))
        choices.append((np.sum(losses, axis=0), sizes.mean(axis=0, keepdims=True) ** power))
    loss, shares = min(choices, key=lambda choice: choice[0].min())
    return _INVERSE_PENALTIES[loss.argmin()] * shares[0] / max(shares[0].max(), np.finfo(float).tiny)


@dataclass(frozen=True)
class _Rows:
    logits: Floats
    likelihood: Likelihood
    weights: Floats
    columns: Floats  # a constant, the logits, and the added columns

    def slopes(self) -> tuple[Floats, Floats]:
        """Return the loss's (outputs, columns) of downhill slopes, and a Hessian that serves for every output."""
        errors, curvature = self.likelihood.derivatives(self.logits, self.weights[None])
        weighted = self.columns * np.sqrt(self.likelihood.row_curvature(curvature, self.weights[None]))[:, None]
        return (errors @ self.columns).astype(np.float64), (weighted.T @ weighted).astype(np.float64)

    def losses(self, steps: Floats) -> Floats:
        """Return the summed loss after each of these steps, (steps, outputs, columns)."""
        changes = steps.reshape(-1, steps.shape[2]).astype(self.columns.dtype) @ self.columns.T
        losses = self.likelihood.losses(self.logits + changes.reshape(*steps.shape[:2], -1))
        return (losses * self.weights).sum(axis=1, dtype=np.float64)


class _Fold:
    """The loss of the other folds as a quadratic, and the rows to try its minima on."""

    def __init__(self, gradient: Floats, hessian: Floats, held_out: _Rows) -> None:
        self._held_out = held_out
        # The intercept and the alone detector's slopes, which lead the columns, are free.
        own, added = slice(1 + len(gradient)), slice(1 + len(gradient), None)
        free = np.linalg.pinv(hessian[own, own])
        self._recalibrated, self._explained = gradient[:, own] @ free, free @ hessian[own, added]
        self._gradient = gradient[:, added] - gradient[:, own] @ self._explained
        self._hessian = hessian[added, added] - hessian[added, own] @ self._explained

    def along(self, shares: Floats) -> tuple[Floats, Floats]:
        """Return the held-out loss at each inverse penalty, and the (penalties, outputs, columns) of weights."""
        roots = np.sqrt(shares)[:, None]
        values, vectors = linalg.eigh(roots * self._hessian * roots.T, driver="evd", check_finite=False)
        vectors *= roots
        weights = ((self._gradient @ vectors) / (values.clip(0) + 1 / _INVERSE_PENALTIES[:, None, None])) @ vectors.T
        steps = np.concatenate([self._recalibrated - weights @ self._explained.T, weights], axis=2)
        return self._held_out.losses(steps), weights


def _folds(logits: Floats, likelihood: Likelihood, weights: Floats, added: Floats, folds: Ints) -> Iterator[_Fold]:
    held_out = []
    for rows in folds == np.arange(folds.max() + 1)[:, None]:
        columns = np.hstack([with_intercept(logits.T[rows]), added[rows]])
        held_out.append(_Rows(logits[:, rows], likelihood.at(rows), weights[rows], columns))
    gradients, hessians = zip(*(rows.slopes() for rows in held_out), strict=True)
    for gradient, hessian, rows in zip(gradients, hessians, held_out, strict=True):
        yield _Fold(sum(gradients) - gradient, sum(hessians) - hessian, rows)
