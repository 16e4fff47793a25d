"""What the two detectors share, as scikit-learn classifiers and as members of a comparison."""

from collections.abc import Sequence
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from turnprobe.extract.frames import Floats, Ints, Labels

FLOAT_TYPES = (np.float64, np.float32)


class Detector(ClassifierMixin, BaseEstimator):
    """A classifier that begins with a linear map, so that several can share one pass over their input."""

    needs_calibration: ClassVar[bool]
    clock_stretch: ClassVar[float] = 1  # what a comparison multiplies the standardised clock by
    balanced: bool
    classes_: Any
    n_features_in_: int

    @property
    def input_weights(self) -> Floats:
        """(features, units)"""
        raise NotImplementedError

    def logits_from(self, projected: Floats) -> Floats:
        """Finish the computation that `X @ input_weights` began, and return (rows, outputs)."""
        raise NotImplementedError

    def added_columns(self, block: Floats) -> Floats:
        """Return what a member of a family reads of its block."""
        return block

    def fit_family(self, shared: Floats, blocks: Sequence[Floats], labels: Labels, groups: Ints | None) -> list[Self]:
        """Return a detector on `shared` alone, then one on `shared` beside each block.

        The first block is the real one, and the others are its controls, which take over its tuning.
        """
        raise NotImplementedError

    def fit_additions(
        self, shared: Floats, blocks: Sequence[Floats], labels: Labels, groups: Ints | None
    ) -> list[Self]:
        """Like `fit_family`, but all take over the tuning of this detector, which was fitted on the same rows."""
        return self.fit_family(shared, blocks, labels, groups)

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit and tune. Tuning never splits a group, such as a speaker, between fitting and validation."""
        features, targets = validate_data(self, X, y, dtype=FLOAT_TYPES)
        check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("The data hold only one class, and a detector needs frames of two or more.")
        (alone,) = self.fit_family(features, [], labels, None if groups is None else np.asarray(groups))
        self.__dict__.update(vars(alone), classes_=classes)
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        logits = self.logits_from(validate_data(self, X, dtype=FLOAT_TYPES, reset=False) @ self.input_weights)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def predict_proba(self, X: ArrayLike) -> Floats:
        logits = self.decision_function(X)
        return expit(np.outer(logits, [-1, 1])) if logits.ndim == 1 else softmax(logits, axis=1)

    def predict(self, X: ArrayLike) -> Any:
        logits = self.decision_function(X)
        return self.classes_[(logits > 0).astype(int) if logits.ndim == 1 else logits.argmax(axis=1)]

    def _fitted_copy(self, features: int, **attributes: Any) -> Self:
        fitted = copy(self)
        fitted.__dict__.update(attributes, n_features_in_=features)
        return fitted


def family_logits(family: Sequence[Detector], shared: Floats, blocks: Sequence[Floats]) -> Floats:
    """Return (members, outputs, frames) for what `fit_family` gave."""
    width = shared.shape[1]
    weights = [member.input_weights.astype(shared.dtype, copy=False) for member in family]
    projected = np.split(np.hstack([member_weights[:width] for member_weights in weights]).T @ shared.T, len(family))
    for sums, member, member_weights, block in zip(projected[1:], family[1:], weights[1:], blocks, strict=True):
        sums += member_weights[width:].T @ member.added_columns(block).T
    return np.stack([member.logits_from(sums.T).T for member, sums in zip(family, projected, strict=True)])
