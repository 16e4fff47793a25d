"""What the two detectors share, as scikit-learn classifiers and as members of a comparison."""

from collections.abc import Sequence
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from turnprobe.extract.frames import Floats, Ints

FLOAT_TYPES = (np.float64, np.float32)


class Detector(ClassifierMixin, BaseEstimator):
    """A binary classifier that begins with a linear map, so that several can share one pass over their input."""

    needs_calibration: ClassVar[bool]
    clock_stretch: ClassVar[float] = 1  # what a comparison multiplies the standardised clock by
    classes_: Any
    n_features_in_: int

    @property
    def input_weights(self) -> Floats:
        """(features, units)"""
        raise NotImplementedError

    def logits_from(self, projected: Floats) -> Floats:
        """Finish the computation that `X @ input_weights` began."""
        raise NotImplementedError

    def added_columns(self, block: Floats) -> Floats:
        """Return what a member of a family reads of its block."""
        return block

    def fit_family(self, shared: Floats, blocks: Sequence[Floats], labels: Ints, groups: Ints | None) -> list[Self]:
        """Return a detector on `shared` alone, then one on `shared` beside each block.

        The first block is the real one, and the others are its controls, which take over its tuning.
        """
        raise NotImplementedError

    def fit_additions(self, shared: Floats, blocks: Sequence[Floats], labels: Ints, groups: Ints | None) -> list[Self]:
        """Like `fit_family`, but all take over the tuning of this detector, which was fitted on the same rows."""
        return self.fit_family(shared, blocks, labels, groups)

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit and tune. Tuning never splits a group, such as a speaker, between fitting and validation."""
        features, targets = validate_data(self, X, y, dtype=FLOAT_TYPES)
        check_classification_targets(targets)
        if (kind := type_of_target(targets, input_name="y")) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("The data hold only one class, and a detector needs frames of both.")
        (alone,) = self.fit_family(features, [], labels, None if groups is None else np.asarray(groups))
        self.__dict__.update(vars(alone), classes_=classes)
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self.logits_from(validate_data(self, X, dtype=FLOAT_TYPES, reset=False) @ self.input_weights)

    def predict_proba(self, X: ArrayLike) -> Floats:
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> Any:
        fires = self.decision_function(X) > 0
        return self.classes_[fires.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _fitted_copy(self, features: int, **attributes: Any) -> Self:
        fitted = copy(self)
        fitted.__dict__.update(attributes, classes_=np.array([0, 1]), n_features_in_=features)
        return fitted


def family_logits(family: Sequence[Detector], shared: Floats, blocks: Sequence[Floats]) -> Floats:
    """Return (members, frames) for what `fit_family` gave."""
    width = shared.shape[1]
    weights = [member.input_weights.astype(shared.dtype, copy=False) for member in family]
    projected = np.split(np.hstack([member_weights[:width] for member_weights in weights]).T @ shared.T, len(family))
    for sums, member, member_weights, block in zip(projected[1:], family[1:], weights[1:], blocks, strict=True):
        sums += member_weights[width:].T @ member.added_columns(block).T
    return np.stack([member.logits_from(sums.T) for member, sums in zip(family, projected, strict=True)])
