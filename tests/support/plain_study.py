"""The baseline for probing: the strict protocol as plain scikit-learn loops, spread over the cores by joblib.

It shares turnprobe's splits, frames and shifts, so that the two can be compared value for value. It computes no
intervals and draws no figures, which counts in its favour.
"""

import copy
import warnings
from collections.abc import Sequence

import numpy as np
from scipy import linalg
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, PredefinedSplit, cross_val_predict
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import SplineTransformer, StandardScaler

from turnprobe.extract.frames import DROPPED, Floats, Ints, rng_for
from turnprobe.probes import reconstruction
from turnprobe.probes.controls import shifted_rows
from turnprobe.probes.design import SHIFTS, Design
from turnprobe.probes.estimators import ridge
from turnprobe.probes.estimators.column_penalties import inverse_penalties
from turnprobe.probes.estimators.folds import fold_numbers
from turnprobe.probes.estimators.likelihoods import TwoClasses
from turnprobe.probes.splits import Split

PENALTY_GRID = np.logspace(-4, 2, 13)
TOLERANCE = 1e-6  # scikit-learn's default is 1e-4, which leaves errors of a fifth of a useful gain


class PlainSplit:
    """One layer under one split."""

    def __init__(
        self, design: Design, split: Split, states: Floats, added: Floats, tolerance: float = TOLERANCE
    ) -> None:
        self.design, self.split, self.tolerance = design, split, tolerance
        frames = design.frames
        elapsed = np.log1p(frames.position)[:, None]
        spline = SplineTransformer(n_knots=5, knots="quantile").fit(elapsed[design.rows_of(split.fit)])
        self.alone = np.hstack([states, spline.transform(elapsed)], dtype=states.dtype)
        self.clock_columns = spline.n_features_out_

        rows = design.whole_cut_rows(split.fit, 40_000)
        held, extra = (StandardScaler().fit(values[rows]).transform(values) for values in (self.alone, added))
        model = Ridge(alpha=1e-3 * len(rows), fit_intercept=False)
        model.fit(*(values[rows] - self._cut_means(values)[rows] for values in (held, extra)))
        residual = (extra - model.predict(held).reshape(extra.shape)).clip(-4, 4)
        shifts = [shifted_rows(frames.cut_lengths, rng_for(design.seed, "shift", n)) for n in range(SHIFTS)]
        self.versions = [residual, *(residual[order] for order in shifts), self._cut_means(residual)]

    def _cut_means(self, values: Floats) -> Floats:
        lengths = self.design.frames.cut_lengths
        means = [cut.mean(axis=0) for cut in np.split(values, np.cumsum(lengths)[:-1])]
        return np.repeat(means, lengths, axis=0)

    def family(self, detector: str, collar: str, columns: Ints | slice = slice(None)) -> list[Floats]:
        """Return the reported probabilities of alone, joint and each control."""
        self._prepare(collar)
        blocks = [self.scaled[:, :0], *(version[:, columns] for version in self.versions)]
        if detector == "mlp":
            return [self._mlp(block) for block in blocks]
        self.scaled[:, -self.clock_columns :] *= 10
        penalty = self._tuned(blocks[0])
        blocks = [np.hstack([block, 2 * np.sqrt(1 + block**2) - 2]) for block in blocks]
        added = self._added_penalties(blocks[1], penalty)
        stretch = np.sqrt(added * (added * len(self.rows) > 0.04) / penalty).astype(self.scaled.dtype)
        alone = self._fitted(blocks[0], penalty)
        others = [self._logistic(block * stretch, penalty, alone) for block in blocks[1:]]
        return [self._reported(alone, blocks[0]), *others]

    def _added_penalties(self, block: Floats, penalty: float) -> Floats:
        """scikit-learn has nothing for this step, so it is turnprobe's own, on scikit-learn's held-out logits."""
        labels, model = self.labels[self.rows], LogisticRegression(C=penalty, tol=self.tolerance, max_iter=20_000)
        folds, signs = fold_numbers(len(labels), self.speakers, 4), (2 * labels - 1).astype(block.dtype)
        logits = cross_val_predict(
            model, self.scaled[self.rows], labels, cv=PredefinedSplit(folds), method="decision_function"
        )
        return inverse_penalties(logits[None], TwoClasses(signs), np.ones_like(signs), block[self.rows], folds)

    def scan(self, collar: str, features: Sequence[Ints]) -> list[Floats]:
        self._prepare(collar)
        penalty = self._tuned(self.versions[0])
        blocks = [version[:, columns] for columns in features for version in self.versions[:-1]]
        alone = self._fitted(self.scaled[:, :0], penalty)
        return [self._reported(alone, self.scaled[:, :0]), *(self._logistic(block, penalty, alone) for block in blocks)]

    def _prepare(self, collar: str) -> None:
        self.collar, self.labels = collar, self.design.labels(collar)
        self.rows = self.design.balanced_rows(self.split.fit, collar)
        self.scaled = StandardScaler().fit(self.alone[self.rows]).transform(self.alone)
        self.speakers = self.design.frames.speaker[self.rows]

    def _at(self, rows: Ints, block: Floats) -> Floats:
        return np.hstack([self.scaled[rows], block[rows]])

    def _tuned(self, block: Floats) -> float:
        folds = list(GroupKFold(4).split(self.rows, groups=self.speakers))

        def score(model: LogisticRegression, features: Floats, labels: Ints) -> float:
            return -balanced_bits(labels, model.predict_proba(features)[:, 1])

        search = LogisticRegressionCV(
            Cs=PENALTY_GRID,
            cv=folds,
            scoring=score,
            max_iter=1000,
            refit=False,
            l1_ratios=(0,),
            use_legacy_attributes=False,
        )
        scores = search.fit(self._at(self.rows, block), self.labels[self.rows]).scores_
        return PENALTY_GRID[scores.mean(axis=0).argmax()]

    def _logistic(self, block: Floats, penalty: float, start: LogisticRegression | None = None) -> Floats:
        return self._reported(self._fitted(block, penalty, start), block)

    def _fitted(self, block: Floats, penalty: float, start: LogisticRegression | None = None) -> LogisticRegression:
        model = LogisticRegression(C=penalty, tol=self.tolerance, max_iter=20_000, warm_start=True)
        if start:
            model.coef_, model.intercept_ = np.pad(start.coef_, ((0, 0), (0, block.shape[1]))), start.intercept_.copy()
        return model.fit(self._at(self.rows, block), self.labels[self.rows])

    def _reported(self, model: LogisticRegression, block: Floats) -> Floats:
        logits = model.decision_function(self._at(self.design.rows_of(self.split.report), block))
        return expit(logits.astype(np.float64).clip(-27, 27))

    def _mlp(self, block: Floats) -> Floats:
        features, labels = self._at(self.rows, block), self.labels[self.rows]
        fitting, stopping = list(GroupKFold(5).split(self.rows, groups=self.speakers))[-1]
        model, best, best_loss, waited = MLPClassifier((64,), alpha=0.2, random_state=0), None, np.inf, 0
        while waited < 5:
            model.partial_fit(features[fitting], labels[fitting], classes=[0, 1])
            loss = log_loss(labels[stopping], model.predict_proba(features[stopping]), labels=[0, 1])
            best, best_loss, waited = (
                (copy.deepcopy(model), loss, 0) if loss < best_loss - 1e-4 else (best, best_loss, waited + 1)
            )
        rows = self.design.balanced_rows(self.split.select, self.collar, 10_000)
        calibrated = CalibratedClassifierCV(FrozenEstimator(best)).fit(self._at(rows, block), self.labels[rows])
        return calibrated.predict_proba(self._at(self.design.rows_of(self.split.report), block))[:, 1]


def balanced_bits(labels: Ints, probabilities: Floats) -> float:
    weights = 1 / np.bincount(labels)[labels]
    chances = probabilities.astype(np.float64)
    chances = np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances / chances.sum(axis=1)[:, None]
    return log_loss(labels, chances, sample_weight=weights, labels=range(chances.shape[1])) / np.log(2)


def scores(design: Design, collar: str, by_split: list[list[Floats]]) -> Floats:
    """Return (members, 2): bits and AUC over all splits."""
    labels = design.labels(collar)[design.reported_rows()]
    kept = labels != DROPPED
    members = (np.concatenate(member)[kept] for member in zip(*by_split, strict=True))
    return np.array([(balanced_bits(labels[kept], member), roc_auc_score(labels[kept], member)) for member in members])


def reconstruct(design: Design, states: Floats, targets: Floats, window: int) -> float:
    """Return the ridge's median R², having also fitted the MLP."""
    split, frames = design.splits[0], design.frames
    rows, reported = design.sampled_rows(split.fit, reconstruction.MOST_FIT_FRAMES), design.rows_of(split.report)
    scaler = StandardScaler()
    inputs = scaler.fit_transform(reconstruction.windowed(states, frames, rows, window))
    unseen = scaler.transform(reconstruction.windowed(states, frames, reported, window))
    wanted, alphas = targets[rows], np.array(ridge.PENALTIES_PER_ROW) * len(rows)
    errors = np.zeros((len(alphas), targets.shape[1]))
    with warnings.catch_warnings(action="ignore"):
        for fitting, testing in GroupKFold(4).split(rows, groups=frames.speaker[rows]):
            guesses = _ridge_guesses(inputs[fitting], wanted[fitting], inputs[testing], alphas)
            errors += np.square(guesses - wanted[testing]).sum(axis=1)
        best, chosen = np.unique(errors.argmin(axis=0), return_inverse=True)
        guess = _ridge_guesses(inputs, wanted, unseen, alphas[best])[chosen, :, np.arange(len(chosen))].T
        network = MLPRegressor(hidden_layer_sizes=(64,), early_stopping=True, n_iter_no_change=4, random_state=0)
        network.fit(inputs, StandardScaler().fit_transform(wanted)).predict(unseen)
    truth = targets[reported]
    return np.median(1 - np.square(truth - guess).sum(axis=0) / np.square(truth - wanted.mean(axis=0)).sum(axis=0))


def _ridge_guesses(inputs: Floats, wanted: Floats, unseen: Floats, alphas: Floats) -> Floats:
    """Return (alphas, unseen rows, targets), from one Gram matrix."""
    centre, mean = inputs.mean(axis=0), wanted.mean(axis=0)
    inputs, unseen = inputs - centre, unseen - centre
    gram, products, identity = inputs.T @ inputs, inputs.T @ (wanted - mean), np.eye(len(centre), dtype=inputs.dtype)
    solutions = (linalg.cho_solve(linalg.cho_factor(gram + float(alpha) * identity), products) for alpha in alphas)
    return np.array([unseen @ coefficients + mean for coefficients in solutions])
