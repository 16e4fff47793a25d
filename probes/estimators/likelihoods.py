"""How each kind of label follows from a detector's scores: two classes, several, or a number.

Scores are (…, outputs, rows). Several classes have an output each, and the other kinds have one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from turnprobe.extract.frames import Floats, Labels, classes_of

_LARGEST_MARGIN = 50.0  # beyond it, float32 products become denormal and slow


class _OneOutput:
    outputs = 1

    def bend(self, curvature: Floats, change: Floats, weights: Floats) -> Floats:
        """Return the weighted loss's second derivative along a change of the scores, summed over the rows."""
        return np.vecdot(curvature, change * change)[..., 0]

    def row_curvature(self, curvature: Floats, weights: Floats) -> Floats:
        """Return (…, rows): the second derivative in a typical direction."""
        return curvature[..., 0, :]


@dataclass(frozen=True)
class TwoClasses(_OneOutput):
    signs: Floats  # (rows,), −1 or 1

    def at(self, rows: np.ndarray) -> "TwoClasses":
        return TwoClasses(self.signs[rows])

    def losses(self, scores: Floats) -> Floats:
        """Return (…, rows) in nats."""
        return -special.log_expit(scores[..., 0, :] * self.signs)

    def derivatives(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return the weighted errors, which are the loss's slope downhill, and its curvature."""
        odds = scores * self.signs
        np.exp(odds.clip(-_LARGEST_MARGIN, _LARGEST_MARGIN, out=odds), out=odds)
        wrong = odds + 1
        np.reciprocal(wrong, out=wrong)
        odds *= wrong
        wrong *= weights
        odds *= wrong
        wrong *= self.signs
        return wrong, odds


@dataclass(frozen=True)
class Numbers(_OneOutput):
    """Normal errors of unit variance, which makes a linear detector a ridge regression."""

    values: Floats

    def at(self, rows: np.ndarray) -> "Numbers":
        return Numbers(self.values[rows])

    def losses(self, scores: Floats) -> Floats:
        return np.square(scores[..., 0, :] - self.values) / 2

    def derivatives(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        return (self.values - scores) * weights, np.broadcast_to(weights, scores.shape)


@dataclass(frozen=True)
class SeveralClasses:
    """The softmax. It keeps its curvature as the probabilities themselves."""

    one_hot: Floats  # (classes, rows)

    @property
    def outputs(self) -> int:
        return len(self.one_hot)

    def at(self, rows: np.ndarray) -> "SeveralClasses":
        return SeveralClasses(self.one_hot[:, rows])

    def losses(self, scores: Floats) -> Floats:
        below_top = _below_top(scores)
        return np.log(np.exp(below_top).sum(axis=-2)) - (below_top * self.one_hot).sum(axis=-2)

    def derivatives(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        chances = _below_top(scores)
        np.exp(chances, out=chances)
        chances /= chances.sum(axis=-2, keepdims=True)
        errors = self.one_hot - chances
        errors *= weights
        return errors, chances

    def bend(self, curvature: Floats, change: Floats, weights: Floats) -> Floats:
        apart = change - np.einsum("...kn,...kn->...n", curvature, change)[..., None, :]
        return (np.einsum("...kn,...kn,...kn->...n", curvature, apart, apart) * weights[..., 0, :]).sum(axis=-1)

    def row_curvature(self, curvature: Floats, weights: Floats) -> Floats:
        return (curvature * (1 - curvature)).sum(axis=-2) * weights[..., 0, :] / (self.outputs - 1)


Likelihood = TwoClasses | SeveralClasses | Numbers


def likelihood_of(labels: Labels, dtype: np.dtype) -> Likelihood:
    if labels.dtype.kind == "f":
        return Numbers(labels.astype(dtype))
    if labels.max() <= 1:
        return TwoClasses((2 * labels - 1).astype(dtype))
    return SeveralClasses((labels == np.arange(labels.max() + 1)[:, None]).astype(dtype))


def balancing_weights(labels: Labels, dtype: np.dtype, among: np.ndarray | slice = slice(None)) -> Floats:
    """Give every class the same total among these rows, with a mean weight of 1. The other rows get 0."""
    classes, weights = classes_of(labels)[among], np.zeros(len(labels), dtype)
    counts = np.bincount(classes)
    weights[among] = len(classes) / np.count_nonzero(counts) / counts[classes]
    return weights


def _below_top(scores: Floats) -> Floats:
    below = scores - scores.max(axis=-2, keepdims=True)
    return np.maximum(below, -_LARGEST_MARGIN, out=below)
