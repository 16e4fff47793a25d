"""The main detector: L2 logistic regression, with its penalty chosen on held-out speakers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from turnprobe.extract.frames import Floats, Ints
from turnprobe.probes.estimators.detector import Detector
from turnprobe.probes.estimators.folds import fold_numbers
from turnprobe.probes.estimators.logistic_solver import Problems, signed_rows, solve

# C is 10 ** (step / 2). The search starts at 0.01 and walks on until its best is not at an edge.
_FIRST_STEP = -4
_STEP_LIMITS = (-14, 8)
_SCORE_TIE = 1e-6
_GOOD_ENOUGH_TO_COMPARE = 1e-7


@dataclass(frozen=True)
class _Tuning:
    step: int
    fold_coefficients: Floats  # (folds, 1 + features), at that step
    scores: dict[float, float]


class LogisticProbe(Detector):
    """The model of scikit-learn's `LogisticRegression`, run to convergence. It does not standardise its input.

    Parameters
    ----------
    C : the inverse penalty. By default it is chosen by cross-validation, in steps of half a decade.
    scoring : what chooses `C`: "bits" (cross-entropy with both classes weighing the same) or "auc".
    folds : how many folds.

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

    def __init__(self, C: float | None = None, scoring: str = "bits", folds: int = 4) -> None:
        self.C = C
        self.scoring = scoring
        self.folds = folds

    @property
    def input_weights(self) -> Floats:
        return self.coef_.T

    def logits_from(self, projected: Floats) -> Floats:
        return projected[:, 0] + self.intercept_.astype(projected.dtype)

    def fit_family(self, shared: Floats, blocks: Sequence[Floats], labels: Ints, groups: Ints | None) -> list[Self]:
        if self.scoring not in ("bits", "auc") or not (self.C is None or self.C > 0) or self.folds < 2:
            raise ValueError('`scoring` must be "bits" or "auc", `C` positive or None, and `folds` at least 2.')
        signs = (2 * labels - 1).astype(shared.dtype)
        folds = fold_numbers(len(labels), groups, self.folds, labels) if self.C is None else None
        signed = signed_rows(shared, signs)
        alone, tuning = self._fit_tuned(signed, folds, None)
        if not blocks:
            return [alone]
        joint, _ = self._fit_tuned(np.hstack([signed, blocks[0] * signs[:, None]]), folds, tuning)
        return [alone, joint, *joint._fit_beside(signed, blocks[1:], alone)]

    def fit_additions(self, shared: Floats, blocks: Sequence[Floats], labels: Ints, groups: Ints | None) -> list[Self]:
        signed = signed_rows(shared, (2 * labels - 1).astype(shared.dtype))
        is_alone = self.n_features_in_ == shared.shape[1]
        (alone,) = [self] if is_alone else self._fit_beside(signed, [shared[:, :0]], self)
        return [alone, *self._fit_beside(signed, blocks, alone)]

    def _fit_tuned(self, signed: Floats, folds: Ints | None, near: _Tuning | None) -> tuple[Self, _Tuning | None]:
        start, tuning, inverse_penalty = np.zeros((1, signed.shape[1])), None, self.C or 1.0
        if folds is not None and folds.any():
            tuning = self._tune(signed, folds, near)
            start, inverse_penalty = tuning.fold_coefficients.mean(axis=0, keepdims=True), 10 ** (tuning.step / 2)
        (coefficients,) = solve(_problems(signed, np.array([inverse_penalty])), start)
        return self._with(coefficients, inverse_penalty, tuning.scores if tuning else {}), tuning

    def _fit_beside(self, signed: Floats, blocks: Sequence[Floats], start: "LogisticProbe") -> list[Self]:
        """Fit `signed` beside each block at this detector's `C_`, all from one starting point."""
        if not blocks:
            return []
        extra_columns = np.empty((len(blocks), blocks[0].shape[1], len(signed)), dtype=signed.dtype)
        for place, block in zip(extra_columns, blocks, strict=True):
            np.multiply(block.T, signed[:, 0], out=place)
        first = np.r_[start.intercept_, start.coef_[0, : signed.shape[1] - 1], np.zeros(extra_columns.shape[1])]
        problems = _problems(signed, np.full(len(extra_columns), self.C_), extra_columns=extra_columns)
        return [self._with(found, self.C_, {}) for found in solve(problems, np.tile(first, (len(extra_columns), 1)))]

    def _tune(self, signed: Floats, folds: Ints, near: _Tuning | None) -> _Tuning:
        held_out = folds == np.arange(folds.max() + 1)[:, None]
        start: Floats = np.zeros((len(held_out), signed.shape[1]))
        if near:
            start[:, : near.fold_coefficients.shape[1]] = near.fold_coefficients
        best = near.step if near else _FIRST_STEP
        sense = 1 if self.scoring == "auc" else -1
        scores: dict[int, float] = {}
        solutions: dict[int, Floats] = {}
        steps = [best - 1, best, best + 1]
        while steps := [step for step in steps if _STEP_LIMITS[0] <= step <= _STEP_LIMITS[1]]:
            weights = np.tile(~held_out, (len(steps), 1)).astype(signed.dtype)
            problems = _problems(signed, np.repeat(10 ** (np.array(steps) / 2), len(held_out)), weights=weights)
            found = solve(problems, np.tile(start, (len(steps), 1)), _GOOD_ENOUGH_TO_COMPARE)
            margins = problems.margins(found).reshape(len(steps), *held_out.shape)
            for step, solution, step_margins in zip(steps, np.split(found, len(steps)), margins, strict=True):
                by_fold = [
                    self._score(m[rows], signed[rows, 0] > 0) for m, rows in zip(step_margins, held_out, strict=True)
                ]
                scores[step], solutions[step] = float(np.mean(by_fold)), solution
            for step in steps:
                if sense * (scores[step] - scores[best]) > _SCORE_TIE:
                    best = step
            outward = 1 if best == max(scores) else -1 if best == min(scores) else 0
            steps, start = [best + outward, best + 2 * outward] if outward else [], solutions[best]
        return _Tuning(best, solutions[best], {10 ** (step / 2): scores[step] for step in sorted(scores)})

    def _score(self, margins: Floats, positive: np.ndarray) -> float:
        classes = [margins[rows] for rows in (positive, ~positive) if rows.any()]
        if self.scoring == "bits":
            losses = [np.logaddexp(0, -of_class).mean(dtype=np.float64) for of_class in classes]
            return float(np.mean(losses) / np.log(2))
        if len(classes) == 1:
            return 0.5
        negatives = np.sort(-classes[1])
        beaten = [np.searchsorted(negatives, classes[0], side).mean() for side in ("left", "right")]
        return float(np.mean(beaten) / len(negatives))

    def _with(self, coefficients: Floats, inverse_penalty: float, scores: dict[float, float]) -> Self:
        return self._fitted_copy(
            len(coefficients) - 1,
            coef_=coefficients[None, 1:],
            intercept_=coefficients[:1],
            C_=float(inverse_penalty),
            scores_=scores,
        )


def _problems(
    signed: Floats, inverse_penalties: Floats, extra_columns: Floats | None = None, weights: Floats | None = None
) -> Problems:
    count = len(inverse_penalties)
    extra_columns = np.empty((count, 0, len(signed)), dtype=signed.dtype) if extra_columns is None else extra_columns
    weights = np.ones((count, 1), dtype=signed.dtype) if weights is None else weights
    return Problems(signed, extra_columns, weights, 1 / inverse_penalties)
