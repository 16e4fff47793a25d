"""Many L2-penalised linear detectors at once, on the same rows and mostly the same columns.

Folds are row weights, penalties are numbers and added features are a few extra columns, so every problem's gradient
comes from one matrix product. The method is conjugate gradients, preconditioned by one Hessian that all share.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning

from turnprobe.extract.frames import Floats, Ints
from turnprobe.probes.estimators.likelihoods import Likelihood

CONVERGED = 1e-12

_HESSIAN_ROWS_PER_COLUMN = 16
_EXACT_HESSIAN_COLUMNS = 64
_LEAST_ROUNDINGS = 200  # in a sum over thousands of rows, however few the columns
_CURVATURE_DRIFT = 0.45
_STEPS_PER_HESSIAN = 15
_STEPS_IN_FLOAT32 = 40
_STEPS_TOGETHER = 60
_MOST_STEPS = 500


@dataclass(frozen=True)
class Problems:
    """Each minimises `Σ weight · loss + penalty / 2 · ‖coefficients‖²`.

    Coefficients are (problems, outputs, columns), which run: intercept, shared columns, extra columns.
    """

    likelihood: Likelihood
    shared: Floats  # (rows, 1 + columns), from `with_intercept`
    extra_columns: Floats  # (problems, extra columns, rows)
    weights: Floats  # (problems, 1, rows), or (problems, 1, 1)
    penalties: Floats  # (problems,): 1 / C

    def take(self, which: Ints) -> "Problems":
        own = (values[which] for values in (self.extra_columns, self.weights, self.penalties))
        return Problems(self.likelihood, self.shared, *own)

    def widened(self) -> "Problems":
        return replace(self, shared=self.shared.astype(np.float64), extra_columns=self.extra_columns.astype(np.float64))

    def scores(self, coefficients: Floats) -> Floats:
        """Return (problems, outputs, rows)."""
        shared, extra = np.split(coefficients.astype(self.shared.dtype), [self.shared.shape[1]], axis=2)
        scores = (shared.reshape(-1, shared.shape[2]) @ self.shared.T).reshape(*shared.shape[:2], -1)
        if extra.size:
            scores += extra @ self.extra_columns
        return scores

    def pull(self, coefficients: Floats) -> Floats:
        """Return the penalty's gradient. The intercept is free."""
        pull = coefficients * self.penalties[:, None, None]
        pull[..., 0] = 0
        return pull

    def gradient(self, coefficients: Floats, errors: Floats) -> Floats:
        shared = (errors.reshape(-1, errors.shape[2]) @ self.shared).reshape(*errors.shape[:2], -1)
        return self.pull(coefficients) - np.concatenate([shared, (self.extra_columns @ errors.mT).mT], axis=2)

    def typical_curvature(self, curvature: Floats) -> Floats:
        return self.likelihood.row_curvature(curvature, self.weights).mean(axis=0)


def with_intercept(features: Floats) -> Floats:
    return np.hstack([np.ones_like(features, shape=(len(features), 1)), features])


def solve(problems: Problems, start: Floats, tolerance: float = CONVERGED) -> Floats:
    """Return the coefficients, each problem's with a Newton decrement per row under `tolerance`."""
    solution = np.array(start, dtype=np.float64)
    active = np.arange(len(solution))
    scores = problems.scores(solution)
    errors, curvature = problems.likelihood.derivatives(scores, problems.weights)
    rows = len(problems.shared)
    preconditioner = _Preconditioner(problems, problems.typical_curvature(curvature))
    direction: Floats = np.zeros_like(solution)
    last_descent: Floats = np.zeros_like(solution)
    last_decrement: Floats = np.full(len(solution), np.inf)

    for step in range(1, _MOST_STEPS):
        gradient = problems.gradient(solution[active], errors)
        descent = -preconditioner.apply(gradient, active)
        decrement = -_dots(gradient, descent)
        going = np.flatnonzero(decrement > tolerance * rows)
        if len(going) < len(active):
            problems, active = problems.take(going), active[going]
            state = (scores, curvature, gradient, descent, decrement, direction, last_descent, last_decrement)
            scores, curvature, gradient, descent, decrement, direction, last_descent, last_decrement = (
                values[going] for values in state
            )
        if not len(active):
            return solution
        if step == _STEPS_IN_FLOAT32 and scores.dtype == np.float32:  # Rounding may be what holds these back.
            solution[active] = solve(problems.widened(), solution[active], tolerance)
            return solution
        if step == _STEPS_TOGETHER and len(active) > 1:  # These differ too much to share a Hessian.
            for place, problem in enumerate(active):
                solution[problem] = solve(problems.take(np.array([place])), solution[[problem]], tolerance)[0]
            return solution

        conjugacy = np.maximum((decrement + _dots(gradient, last_descent)) / last_decrement, 0)
        direction = descent + conjugacy[:, None, None] * direction
        uphill = _dots(gradient, direction) > -0.01 * decrement
        direction[uphill] = descent[uphill]
        length, scores, errors, curvature = _line_search(
            problems, solution[active], scores, curvature, direction, _dots(gradient, direction)
        )
        solution[active] += length[:, None, None] * direction
        last_descent, last_decrement = descent, decrement
        if preconditioner.is_stale(typical := problems.typical_curvature(curvature)):
            preconditioner = _Preconditioner(problems, typical, active)
            last_decrement = np.full(len(active), np.inf)

    warnings.warn("A logistic fit did not converge. Standardise its input.", ConvergenceWarning, stacklevel=2)
    return solution


def _dots(left: Floats, right: Floats) -> Floats:
    return np.vecdot(left, right).sum(axis=1, dtype=np.float64)


def _line_search(
    problems: Problems, coefficients: Floats, scores: Floats, curvature: Floats, direction: Floats, slope: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Find where each slope has nearly vanished, by Newton's method inside a bracket.

    It uses no values of the loss, whose last digits float32 cannot tell apart.
    """
    change, likelihood = problems.scores(direction), problems.likelihood
    pull_here, stiffness = _dots(problems.pull(coefficients), direction), _dots(problems.pull(direction), direction)
    length = np.minimum(-slope / (likelihood.bend(curvature, change, problems.weights) + stiffness + 1e-300), 4.0)
    short, long = np.zeros_like(length), np.full_like(length, np.inf)
    for attempt in range(30, -1, -1):
        moved = change * length[:, None, None].astype(change.dtype)
        moved += scores
        errors, curvature = likelihood.derivatives(moved, problems.weights)
        slope_there = pull_here + length * stiffness - _dots(errors, change)
        unsettled = (np.abs(slope_there) > -0.2 * slope) & (long - short > 0.01 * length)
        if not unsettled.any() or not attempt:
            break
        short, long = np.where(slope_there < 0, length, short), np.where(slope_there > 0, length, long)
        bend = likelihood.bend(curvature, change, problems.weights) + stiffness + 1e-300
        newton = np.minimum(length - slope_there / bend, 4 * length)
        length = np.where(unsettled, np.where((short < newton) & (newton < long), newton, (short + long) / 2), length)
    return length, moved, errors, curvature


class _Preconditioner:
    """The inverse Hessian at one typical curvature, for every output. Extra columns join by their Schur complement."""

    def __init__(self, problems: Problems, curvature: Floats, numbers: Ints | None = None) -> None:
        self._curvature, self._uses = curvature, 0
        # Several classes converge slowly because they differ, which a fresh Hessian for all of them does not mend.
        self._most_uses = _STEPS_PER_HESSIAN * problems.likelihood.outputs
        self._numbers = np.arange(len(problems.penalties)) if numbers is None else numbers
        rows, roots = _important_rows(curvature, problems.shared.shape[1] + problems.extra_columns.shape[1])
        shared = problems.shared[rows]
        shared *= roots[:, None]
        extra = problems.extra_columns[:, :, rows] * roots
        count, width, _ = extra.shape
        gram = (shared.T @ shared).astype(np.float64)
        rounding = float(np.finfo(shared.dtype).eps) * max(len(gram), _LEAST_ROUNDINGS)

        penalties, self._factor_of = np.unique(problems.penalties, return_inverse=True)
        self._factors = []
        for penalty in penalties:
            diagonal = np.r_[0, np.full(len(gram) - 1, penalty)] + rounding * np.diag(gram) + 1e-30
            self._factors.append(linalg.cho_factor(gram + np.diag(diagonal), overwrite_a=True, check_finite=False))

        self._cross = (extra.reshape(-1, len(rows)) @ shared).reshape(count, width, len(gram)).astype(np.float64)
        self._solved_cross = self._solve_shared(self._cross, self._factor_of)
        extra_gram = (extra @ extra.mT).astype(np.float64)
        extra_gram += np.eye(width) * (problems.penalties[:, None, None] + rounding * extra_gram)
        self._schur_inverse = np.linalg.inv(extra_gram - self._solved_cross @ self._cross.mT)

    def is_stale(self, curvature: Floats) -> bool:
        drift = np.abs(curvature - self._curvature).sum() / self._curvature.sum()
        return drift > _CURVATURE_DRIFT or self._uses > self._most_uses

    def apply(self, gradient: Floats, numbers: Ints) -> Floats:
        self._uses += 1
        places = np.searchsorted(self._numbers, numbers)
        shared, extra = np.split(gradient, [self._cross.shape[2]], axis=2)
        shared = self._solve_shared(shared, self._factor_of[places])
        extra = (extra - shared @ self._cross[places].mT) @ self._schur_inverse[places]
        return np.concatenate([shared - extra @ self._solved_cross[places], extra], axis=2)

    def _solve_shared(self, vectors: Floats, factor_of: Ints) -> Floats:
        solved = np.empty_like(vectors)
        for number in np.unique(factor_of) if vectors.size else ():
            chosen = vectors[factor_of == number]
            flat = linalg.cho_solve(self._factors[number], chosen.reshape(-1, chosen.shape[2]).T, check_finite=False)
            solved[factor_of == number] = flat.T.reshape(chosen.shape)
        return solved


def _important_rows(curvature: Floats, columns: int) -> tuple[Ints, Floats]:
    """Sample rows in proportion to their curvature; return them and the square roots of their weights."""
    if columns <= _EXACT_HESSIAN_COLUMNS:
        return np.arange(len(curvature)), np.sqrt(curvature)
    level = curvature.sum() / (_HESSIAN_ROWS_PER_COLUMN * max(columns, 4 * _EXACT_HESSIAN_COLUMNS))
    chances = np.cumsum(np.minimum(curvature / level, 1), dtype=np.float64)
    rows = np.flatnonzero(np.diff(np.floor(chances + 0.5), prepend=0))
    return rows, np.sqrt(np.maximum(curvature[rows], level))
