"""The most that the added stream could be worth to a detector with unlimited speakers to learn from.

A held-out gain is only what was learnt: with little data, a useful stream and noise both gain nothing. So this asks how
far held-out speakers agree on the way that the added columns should move the alone detector. With `g` the gradient of
the loss in their weights and `H` its Hessian, the best gain is about `g·H⁻¹g / 2`. Counting only products between
different speakers' gradients takes the noise out of that square.

For several classes, `H` is taken as one matrix over the classes times one over the columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from turnprobe.extract.frames import Floats, Ints, Labels
from turnprobe.probes.estimators.likelihoods import Numbers, SeveralClasses, balancing_weights, likelihood_of
from turnprobe.probes.estimators.linear_solver import with_intercept

_LEAST_VARIANCE = 1e-2  # A direction of the standardised stream with much less than this is taken for rounding.
_LEAST_CURVATURE = 0.05  # between classes, as a share of the mean. Less would magnify a single mistake.
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Slopes:
    """The loss around the alone detector, summed over one split's held-out frames."""

    gradients: Floats  # (units, outputs, columns)
    hessian: Floats  # (columns, columns). A constant and the alone detector's logits lead them.
    frames: Ints  # of each unit

    @classmethod
    def of(cls, logits: Floats, labels: Labels, added: Floats, units: Ints) -> "Slopes":
        """`logits` is (frames,) or (classes, frames). The others have a row per frame."""
        logits = np.atleast_2d(logits)
        columns, likelihood = np.hstack([with_intercept(logits.T), added]), likelihood_of(labels, logits.dtype)
        weights = balancing_weights(labels, columns.dtype)[None]
        if isinstance(likelihood, Numbers):
            weights /= 2 * likelihood.losses(logits).mean() + np.finfo(np.float32).eps  # the errors' variance
        errors, curvature = likelihood.derivatives(logits, weights)
        if isinstance(likelihood, SeveralClasses):
            errors = _evening(curvature, weights) @ errors
        numbers = np.unique(units, return_inverse=True)[1]
        places = (numbers, np.arange(len(numbers)))
        gradients = [sparse.csr_array((of_output, places), dtype=columns.dtype) @ columns for of_output in errors]
        columns *= np.sqrt(likelihood.row_curvature(curvature, weights))[:, None]
        hessian = (columns.T @ columns).astype(np.float64)
        return cls(np.stack(gradients, axis=1, dtype=np.float64), hessian, np.bincount(numbers))


def _evening(chances: Floats, weights: Floats) -> Floats:
    """Return (classes, classes), which gives every contrast between classes the same curvature."""
    weighted = (chances * weights).astype(np.float64)
    curvature = np.diag(weighted.sum(axis=1)) - weighted @ chances.T
    values, vectors = linalg.eigh(curvature * (len(chances) - 1) / (np.trace(curvature) + np.finfo(np.float32).tiny))
    return (vectors / np.sqrt(values.clip(_LEAST_CURVATURE))) @ vectors.T


def gain_ceiling(by_split: Sequence[Slopes]) -> float:
    """Return an upper confidence bound on the gain, in bits a frame."""
    frames = np.concatenate([split.frames for split in by_split])
    outputs = by_split[0].gradients.shape[1]
    basis = _whitening(np.sum([split.hessian for split in by_split], axis=0), 1 + outputs)
    scores = (np.vstack([split.gradients for split in by_split]) @ basis).reshape(len(frames), -1)
    curvatures = [basis.T @ split.hessian @ basis for split in by_split]
    whole = np.square(np.sum(curvatures, axis=0)).sum()
    if whole < np.finfo(np.float32).eps:
        return 0.0

    # The share of a true gain that lies between units. It falls as the columns come to outnumber the frames.
    between_splits = 1 - sum(np.square(curvature).sum() for curvature in curvatures) / whole
    share = between_splits * _apart(frames) / _apart(np.array([split.frames.sum() for split in by_split]))
    to_bits = 1 / (2 * np.log(2) * frames.sum() * max(share, np.finfo(np.float32).eps))

    own, spread = (
        np.square(scores).sum(axis=1),
        scores.T @ scores if len(scores) > scores.shape[1] else scores @ scores.T,
    )
    estimate = max(np.square(scores.sum(axis=0)).sum() - own.sum(), 0) * to_bits
    null_variance = 2 * max(np.square(spread).sum() - np.square(own).sum(), 0) * to_bits**2
    variance_per_bit = 4 * own.sum() / (np.trace(np.sum(curvatures, axis=0)) * max(outputs - 1, 1)) * to_bits
    # The largest gain that lies within z of its own standard errors from the estimate.
    z_squared = special.ndtri(_CONFIDENCE) ** 2
    lift = z_squared * variance_per_bit / 2
    return float(estimate + lift + np.sqrt(lift**2 + z_squared * (null_variance + variance_per_bit * estimate)))


def _whitening(hessian: Floats, leading: int) -> Floats:
    """Return (columns, added columns): directions of unit curvature, beyond what recalibrating alone would gain."""
    own, added = slice(leading), slice(leading, None)
    explained = np.linalg.pinv(hessian[own, own]) @ hessian[own, added]
    left = hessian[added, added] - hessian[added, own] @ explained
    root = linalg.cholesky(left + _LEAST_VARIANCE * hessian[0, 0] * np.eye(len(left)), lower=True)
    return linalg.solve_triangular(root, np.hstack([-explained.T, np.eye(len(left))]), lower=True).T


def _apart(frames: Ints) -> float:
    """Return the chance that two frames belong to different ones of these."""
    return float(1 - np.square(frames / frames.sum()).sum())
