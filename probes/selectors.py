"""Four ways to choose a few features. Each sees the select speakers only, and ranks what adds to a given logit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.feature_selection import mutual_info_classif
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.svm import l1_min_c

from turnprobe.extract.frames import Floats, Ints
from turnprobe.probes.estimators.folds import fold_numbers
from turnprobe.probes.estimators.likelihoods import TwoClasses
from turnprobe.probes.estimators.linear_solver import Problems, solve, with_intercept
from turnprobe.probes.estimators.logistic import LogisticProbe

CHOSEN = 5
MOST_FRAMES = 6000

_FOLDS = 4
_L1_GROWTH, _L1_STEPS = 1.25, 50


@dataclass(frozen=True)
class Candidates:
    logit: Floats  # (frames,), from the detector fitted on the layer alone
    added: Floats  # (frames, columns)
    features: Sequence[Ints]  # each feature's columns
    labels: Ints
    speakers: Ints
    seed: int

    @property
    def table(self) -> Floats:
        return np.column_stack([self.logit, self.added]).astype(np.float64)

    def ranked(self, by_column: Floats, combine: Callable[[Floats], float] = np.sum) -> list[int]:
        scores = [combine(by_column[columns]) for columns in self.features]
        return np.argsort(scores, kind="stable")[::-1][:CHOSEN].tolist()


def forward(candidates: Candidates) -> list[int]:
    """Add, one at a time, the feature that lowers held-out cross-entropy most."""
    folds = fold_numbers(len(candidates.labels), candidates.speakers, _FOLDS)
    held_out = folds == np.arange(folds.max() + 1)[:, None]
    table, likelihood = with_intercept(candidates.table), TwoClasses(2.0 * candidates.labels - 1)
    chosen: list[int] = []
    while len(chosen) < min(CHOSEN, len(candidates.features)):
        left = [number for number in range(len(candidates.features)) if number not in chosen]
        shared = table[:, [0, 1, *(2 + column for number in chosen for column in candidates.features[number])]]
        extra_columns = np.repeat(
            [table[:, 2 + candidates.features[number]].T for number in left], len(held_out), axis=0
        )
        testing = np.tile(held_out, (len(left), 1))
        problems = Problems(likelihood, shared, extra_columns, 1.0 - testing[:, None], np.ones(len(extra_columns)))
        start = np.zeros((len(extra_columns), 1, shared.shape[1] + extra_columns.shape[1]))
        losses = likelihood.losses(problems.scores(solve(problems, start, 1e-8)))
        losses = (losses * testing).reshape(len(left), -1).sum(axis=1)
        chosen.append(left[losses.argmin()])
    return chosen


def l1(candidates: Candidates) -> list[int]:
    """Loosen an L1 penalty, and take features in the order that they enter."""
    table = candidates.table
    inverse_penalty = l1_min_c(table, candidates.labels, loss="log")
    chosen: list[int] = []
    for _ in range(_L1_STEPS):
        inverse_penalty *= _L1_GROWTH
        model = LogisticRegression(C=inverse_penalty, l1_ratio=1, solver="liblinear", random_state=candidates.seed)
        sizes = np.abs(model.fit(table, candidates.labels).coef_[0, 1:])
        chosen += [n for n in candidates.ranked(sizes) if sizes[candidates.features[n]].any() and n not in chosen]
        if len(chosen) >= min(CHOSEN, len(candidates.features)):
            break
    return chosen[:CHOSEN]


def mutual_information(candidates: Candidates) -> list[int]:
    """Rank each feature by itself, with no regard to the others or to the logit."""
    scores = mutual_info_classif(candidates.added, candidates.labels, random_state=candidates.seed)
    return candidates.ranked(scores, np.max)


def permutation(candidates: Candidates) -> list[int]:
    """Fit on half of the speakers, and see whose shuffling hurts most on the other half."""
    fitting = fold_numbers(len(candidates.labels), candidates.speakers, 2) == 0
    table, labels = candidates.table, candidates.labels
    model = LogisticProbe(C=0.1).fit(table[fitting], labels[fitting])

    def log_likelihood(fitted: LogisticProbe, features: Floats, truth: Ints) -> float:
        return float(-np.logaddexp(0, (1 - 2 * truth) * fitted.decision_function(features)).mean())

    result = permutation_importance(
        model, table[~fitting], labels[~fitting], scoring=log_likelihood, random_state=candidates.seed
    )
    return candidates.ranked(result.importances_mean[1:])


SELECTORS = {"forward": forward, "l1": l1, "mutual_information": mutual_information, "permutation": permutation}
