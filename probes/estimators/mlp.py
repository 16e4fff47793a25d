"""The capacity check: one hidden layer, L2, and early stopping on held-out speakers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from turnprobe.extract.frames import Floats, Ints, Labels, classes_of
from turnprobe.probes.estimators.detector import FLOAT_TYPES, Detector
from turnprobe.probes.estimators.folds import fold_numbers
from turnprobe.probes.estimators.likelihoods import Numbers, SeveralClasses, balancing_weights, likelihood_of
from turnprobe.probes.estimators.network import (
    STEPS_PER_CHECK,
    Loss,
    Network,
    Trainer,
    cross_entropy,
    softmax_cross_entropy,
    squared_error,
    steps_in_two_epochs,
)
from turnprobe.probes.scaling import standardise

_HELD_OUT_ONE_IN = 5


class _NetworkSettings(BaseEstimator):
    network_: Network

    def __init__(
        self,
        units: int = 64,
        alpha: float = 1e-3,
        learning_rate: float = 3e-3,
        random_state: Any = 0,
        checks_often: bool = False,
    ) -> None:
        self.units = units
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.checks_often = checks_often

    def _train(
        self,
        shared: Floats,
        extra_columns: Floats,
        targets: Floats,
        loss: Loss,
        folds: Ints,
        weights: Floats | None = None,
    ) -> list[Network]:
        if not folds.any():
            raise ValueError("Early stopping holds some rows out, which 1 sample of each kind does not allow.")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        # Adam moves every weight alike, so a wide input moves a unit further in each step.
        rate = self.learning_rate * min(1.0, (128 / shared.shape[1]) ** 0.5)
        held_out = folds == folds.max()
        steps = steps_in_two_epochs(int((~held_out).sum())) if self.checks_often else STEPS_PER_CHECK
        weights = np.ones(len(shared), shared.dtype) if weights is None else weights
        trainer = Trainer(shared, extra_columns, targets, loss, weights, self.units, self.alpha)
        return trainer.train(held_out, rate, rng, steps)


class MLPProbe(Detector, _NetworkSettings):
    """A classifier with one hidden ReLU layer. It does not standardise its input.

    A fifth of the `groups` given to `fit` are held out to stop it, so that no speaker is on both sides.

    Parameters
    ----------
    units : the hidden layer's width.
    alpha : the L2 penalty, beside the mean loss per row.
    learning_rate : Adam's, lowered for inputs of more than 128 columns.
    random_state : seeds the first weights and the batches.
    checks_often : whether a small sample is checked about every two epochs, and not only every 40 steps.
    balanced : whether to fit with all classes weighing the same.
    """

    needs_calibration = True

    def __init__(
        self,
        units: int = 64,
        alpha: float = 1e-3,
        learning_rate: float = 3e-3,
        random_state: Any = 0,
        checks_often: bool = False,
        balanced: bool = False,
    ) -> None:
        super().__init__(units, alpha, learning_rate, random_state, checks_often)
        self.balanced = balanced

    @property
    def input_weights(self) -> Floats:
        return self.network_.input_weights

    def logits_from(self, projected: Floats) -> Floats:
        return self.network_.finish(projected)

    def fit_family(self, shared: Floats, blocks: Sequence[Floats], labels: Labels, groups: Ints | None) -> list[Self]:
        extra_columns = np.stack([np.zeros_like(blocks[0] if blocks else shared[:, :0]), *blocks])
        folds = fold_numbers(len(labels), groups, _HELD_OUT_ONE_IN, classes_of(labels))
        likelihood, weights = likelihood_of(labels, shared.dtype), None
        targets = labels[:, None]
        loss: Loss = squared_error if isinstance(likelihood, Numbers) else cross_entropy
        if isinstance(likelihood, SeveralClasses):
            targets, loss = likelihood.one_hot.T, softmax_cross_entropy
        if self.balanced:
            stopping = folds == folds.max()
            weights = np.add(*(balancing_weights(labels, shared.dtype, rows) for rows in (stopping, ~stopping)))
        alone, *others = self._train(shared, extra_columns, targets, loss, folds, weights)
        alone = replace(alone, input_weights=alone.input_weights[: shared.shape[1]])
        return [self._fitted_copy(len(network.input_weights), network_=network) for network in (alone, *others)]


class MLPRegressionProbe(MultiOutputMixin, RegressorMixin, _NetworkSettings):
    """`MLPProbe`'s network, for any number of continuous targets. It standardises only those."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        features, targets = validate_data(self, X, y, dtype=FLOAT_TYPES, multi_output=True, y_numeric=True)
        columns = targets.reshape(len(targets), -1).astype(np.float64)
        self.target_shape_, self.target_scale_ = targets.shape[1:], standardise(columns)
        folds = fold_numbers(len(features), groups, _HELD_OUT_ONE_IN)
        (self.network_,) = self._train(features, features[None, :, :0], columns, squared_error, folds)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        features = validate_data(self, X, dtype=FLOAT_TYPES, reset=False)
        outputs = self.network_.finish(features @ self.network_.input_weights)
        return (outputs / self.target_scale_.factor + self.target_scale_.mean).reshape(-1, *self.target_shape_)
