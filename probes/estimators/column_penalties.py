"""A penalty for each added column, so that one useful column is not smothered among many idle ones."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, special

from turnprobe.extract.frames import Floats, Ints

_INVERSE_PENALTIES = 10 ** (np.arange(-12, 1) / 2)
_FAVOURS = (2, 6)  # powers of a column's weight under an even penalty


def inverse_penalties(margins: Floats, signs: Floats, added: Floats, folds: Ints) -> Floats:
    """Return a `C` for each column of `added`. `margins` are the alone detector's held-out logits, times `signs`.

    All columns get one `C`, or those that weigh more get more of it, whichever does best on held-out folds. Each trial
    is one Newton step from the alone detector, so it costs nothing that grows with the layer.
    """
    trials = [*_folds(margins, signs, added, folds)]
    even = np.ones((len(trials), added.shape[1]))
    losses, weights = zip(*(trial.along(shares) for trial, shares in zip(trials, even, strict=True)), strict=True)
    best = np.sum(losses, axis=0).argmin()
    choices = [(np.sum(losses, axis=0), even)]
    # Each fold favours columns by what the other folds taught it, or its loss would flatter the choice.
    sizes = np.abs([by_penalty[:, best] for by_penalty in weights])
    sizes /= sizes.max(axis=1, keepdims=True) + np.finfo(float).tiny
    for power in _FAVOURS:
        losses = tuple(trial.along(shares)[0] for trial, shares in zip(trials, sizes**power, strict=True))
        choices.append((np.sum(losses, axis=0), sizes.mean(axis=0, keepdims=True) ** power))
    loss, shares = min(choices, key=lambda choice: choice[0].min())
    return _INVERSE_PENALTIES[loss.argmin()] * shares[0] / max(shares[0].max(), np.finfo(float).tiny)


class _Fold:
    """The loss of the other folds as a quadratic, and the rows to try its minima on."""

    def __init__(self, gradient: Floats, hessian: Floats, margins: Floats, signed: Floats) -> None:
        self._margins, self._signed = margins, signed
        # The intercept and the alone detector's slope, which lead the columns, are free.
        free = np.linalg.pinv(hessian[:2, :2])
        self._recalibrated, self._explained = free @ gradient[:2], free @ hessian[:2, 2:]
        self._gradient = gradient[2:] - gradient[:2] @ self._explained
        self._hessian = hessian[2:, 2:] - hessian[2:, :2] @ self._explained

    def along(self, shares: Floats) -> tuple[Floats, Floats]:
        """Return the held-out loss at each inverse penalty, and the (columns, penalties) of weights."""
        roots = np.sqrt(shares)[:, None]
        values, vectors = linalg.eigh(roots * self._hessian * roots.T, driver="evd", check_finite=False)
        vectors *= roots
        weights = vectors @ ((self._gradient @ vectors)[:, None] / (values.clip(0)[:, None] + 1 / _INVERSE_PENALTIES))
        steps = np.vstack([self._recalibrated[:, None] - self._explained @ weights, weights])
        margins = self._margins + steps.T.astype(self._signed.dtype) @ self._signed.T
        return -special.log_expit(margins).sum(axis=1, dtype=np.float64), weights


def _folds(margins: Floats, signs: Floats, added: Floats, folds: Ints) -> Iterator[_Fold]:
    held_out, gradients, hessians = [], [], []
    for fold in range(folds.max() + 1):
        rows = folds == fold
        signed = np.column_stack([signs[rows], margins[rows], added[rows] * signs[rows, None]])
        wrong = special.expit(-margins[rows])
        weighted = signed * np.sqrt(wrong * (1 - wrong))[:, None]
        held_out.append((margins[rows], signed))
        gradients.append((wrong @ signed).astype(np.float64))
        hessians.append((weighted.T @ weighted).astype(np.float64))
    for gradient, hessian, (fold_margins, signed) in zip(gradients, hessians, held_out, strict=True):
        yield _Fold(sum(gradients) - gradient, sum(hessians) - hessian, fold_margins, signed)
