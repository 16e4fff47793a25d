"""The main detector: L2 logistic regression, with its penalty chosen on held-out speakers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from turnprobe.extract.frames import Floats, Ints, Labels, classes_of
from turnprobe.probes.estimators.detector import Detector
from turnprobe.probes.estimators.folds import fold_numbers
from turnprobe.probes.estimators.likelihoods import Likelihood, TwoClasses, balancing_weights, likelihood_of
from turnprobe.probes.estimators.linear_solver import Problems, solve, with_intercept

# C is 10 ** (step / 2). The search starts at 0.01 and walks on until its best is not at an edge.
_FIRST_STEP = -4
_STEP_LIMITS = (-14, 8)
_SCORE_TIE = 1e-6
_GOOD_ENOUGH_TO_COMPARE = 1e-7


@dataclass(frozen=True)
class Tuning:
    step: int
    fold_coefficients: Floats  # (folds, outputs, 1 + features), at that step
    scores: dict[float, float]


@dataclass(frozen=True)
class Sample:
    """The rows that a family is fitted on."""

    shared: Floats  # with an intercept
    labels: Labels
    likelihood: Likelihood
    is_balanced: bool  # by weights

    def weights(self, among: np.ndarray | None = None) -> Floats:
        if self.is_balanced:
            return balancing_weights(self.labels, self.shared.dtype, slice(None) if among is None else among)
        return np.ones(1, self.shared.dtype) if among is None else among.astype(self.shared.dtype)

    def problems(
        self, inverse_penalties: Floats, extra_columns: Floats | None = None, weights: Floats | None = None
    ) -> Problems:
        count = len(inverse_penalties)
        if extra_columns is None:
            extra_columns = np.empty_like(self.shared, shape=(count, 0, len(self.shared)))
        weights = np.tile(self.weights(), (count, 1)) if weights is None else weights
        return Problems(self.likelihood, self.shared, extra_columns, weights[:, None], 1 / inverse_penalties)

    def cross_validated(
        self,
        folds: Ints,
        inverse_penalties: Sequence[float],
        start: Floats,
        by_auc: bool = False,
        tolerance: float = _GOOD_ENOUGH_TO_COMPARE,
    ) -> tuple[list[float], list[Floats]]:
        """Return each penalty's mean held-out score, and its folds' coefficients. `start` has those for one."""
        held_out, count = folds == np.arange(len(start))[:, None], len(inverse_penalties)
        weights = np.tile([self.weights(~rows) for rows in held_out], (count, 1))
        problems = self.problems(np.repeat(inverse_penalties, len(start)), weights=weights)
        found, measure = solve(problems, np.tile(start, (count, 1, 1)), tolerance), _auc if by_auc else _bits
        scores = [
            float(np.mean([measure(self, rows, own[:, rows]) for own, rows in zip(logits, held_out, strict=True)]))
            for logits in np.split(problems.scores(found), count)
        ]
        return scores, np.split(found, count)


class LogisticProbe(Detector):
    """The model of scikit-learn's `LogisticRegression`, run to convergence. It does not standardise its input.

    It is multinomial for more than two classes. A family that is fitted on numbers is a ridge, with `alpha` = 1 / `C`.

    Parameters
    ----------
    C : the inverse penalty. By default it is chosen by cross-validation, in steps of half a decade.
    scoring : what chooses `C`: "bits" (cross-entropy with all classes weighing the same) or, for two, "auc".
    folds : how many folds.
    balanced : whether to fit with all classes weighing the same.

    Attributes
    ----------
    coef_, intercept_ : as in scikit-learn.
    C_ : the inverse penalty used.
    scores_ : each `C` tried, with its mean held-out score.
    """

    needs_calibration = False
    coef_: Floats
    intercept_: Floats
    C_: float
    scores_: dict[float, float]

    def __init__(self, C: float | None = None, scoring: str = "bits", folds: int = 4, balanced: bool = False) -> None:
        self.C = C
        self.scoring = scoring
        self.folds = folds
        self.balanced = balanced

    @property
    def input_weights(self) -> Floats:
        return self.coef_.T

    def logits_from(self, projected: Floats) -> Floats:
        return projected + self.intercept_.astype(projected.dtype)

    def fit_family(self, shared: Floats, blocks: Sequence[Floats], labels: Labels, groups: Ints | None) -> list[Self]:
        if self.scoring not in ("bits", "auc") or not (self.C is None or self.C > 0) or self.folds < 2:
            raise ValueError('`scoring` must be "bits" or "auc", `C` positive or None, and `folds` at least 2.')
        folds = fold_numbers(len(labels), groups, self.folds, classes_of(labels)) if self.C is None else None
        sample = self._sample(shared, labels)
        alone, tuning = self._fit_tuned(sample, folds, None)
        if not blocks:
            return [alone]
        joint, _ = self._fit_tuned(replace(sample, shared=np.hstack([sample.shared, blocks[0]])), folds, tuning)
        return [alone, joint, *joint._fit_beside(sample, blocks[1:], alone)]

    def fit_additions(
        self, shared: Floats, blocks: Sequence[Floats], labels: Labels, groups: Ints | None
    ) -> list[Self]:
        sample, is_alone = self._sample(shared, labels), self.n_features_in_ == shared.shape[1]
        (alone,) = [self] if is_alone else self._fit_beside(sample, [shared[:, :0]], self)
        return [alone, *self._fit_beside(sample, blocks, alone)]

    def _sample(self, shared: Floats, labels: Labels) -> Sample:
        return Sample(with_intercept(shared), labels, likelihood_of(labels, shared.dtype), self.balanced)

    def _fit_tuned(self, sample: Sample, folds: Ints | None, near: Tuning | None) -> tuple[Self, Tuning | None]:
        start = np.zeros((1, sample.likelihood.outputs, sample.shared.shape[1]))
        tuning, inverse_penalty = None, self.C or 1.0
        if folds is not None and folds.any():
            tuning = self._tune(sample, folds, near)
            start, inverse_penalty = tuning.fold_coefficients.mean(axis=0, keepdims=True), 10 ** (tuning.step / 2)
        (coefficients,) = solve(sample.problems(np.array([inverse_penalty])), start)
        return self._with(coefficients, inverse_penalty, tuning.scores if tuning else {}), tuning

    def _fit_beside(self, sample: Sample, blocks: Sequence[Floats], start: "LogisticProbe") -> list[Self]:
        """Fit the sample beside each block at this detector's `C_`, all from one starting point."""
        if not blocks:
            return []
        extra_columns = np.array([block.T for block in blocks], dtype=sample.shared.dtype, order="C")
        known = np.column_stack([start.intercept_, start.coef_[:, : sample.shared.shape[1] - 1]])
        first = np.tile(np.pad(known, ((0, 0), (0, extra_columns.shape[1]))), (len(blocks), 1, 1))
        problems = sample.problems(np.full(len(blocks), self.C_), extra_columns)
        return [self._with(found, self.C_, {}) for found in solve(problems, first)]

    def _tune(self, sample: Sample, folds: Ints, near: Tuning | None) -> Tuning:
        start: Floats = np.zeros((folds.max() + 1, sample.likelihood.outputs, sample.shared.shape[1]))
        if near:
            start[..., : near.fold_coefficients.shape[2]] = near.fold_coefficients
        best = near.step if near else _FIRST_STEP
        by_auc = self.scoring == "auc" and isinstance(sample.likelihood, TwoClasses)
        sense = 1 if by_auc else -1
        scores: dict[int, float] = {}
        solutions: dict[int, Floats] = {}
        steps = [best - 1, best, best + 1]
        while steps := [step for step in steps if _STEP_LIMITS[0] <= step <= _STEP_LIMITS[1]]:
            found = sample.cross_validated(folds, [10 ** (step / 2) for step in steps], start, by_auc=by_auc)
            for step, score, solution in zip(steps, *found, strict=True):
                scores[step], solutions[step] = score, solution
            for step in steps:
                if sense * (scores[step] - scores[best]) > _SCORE_TIE:
                    best = step
            outward = 1 if best == max(scores) else -1 if best == min(scores) else 0
            steps, start = [best + outward, best + 2 * outward] if outward else [], solutions[best]
        return Tuning(best, solutions[best], {10 ** (step / 2): scores[step] for step in sorted(scores)})

    def _with(self, coefficients: Floats, inverse_penalty: float, scores: dict[float, float]) -> Self:
        return self._fitted_copy(
            coefficients.shape[1] - 1,
            coef_=coefficients[:, 1:],
            intercept_=coefficients[:, 0],
            C_=float(inverse_penalty),
            scores_=scores,
        )


def _bits(sample: Sample, rows: np.ndarray, logits: Floats) -> float:
    weights = balancing_weights(sample.labels[rows], np.dtype(np.float64))
    return float(np.mean(sample.likelihood.at(rows).losses(logits) * weights) / np.log(2))


def _auc(sample: Sample, rows: np.ndarray, logits: Floats) -> float:
    negatives, positives = (np.sort(logits[0, sample.labels[rows] == label]) for label in (0, 1))
    if not (len(negatives) and len(positives)):
        return 0.5
    beaten = [np.searchsorted(negatives, positives, side).mean() for side in ("left", "right")]
    return float(np.mean(beaten) / len(negatives))
