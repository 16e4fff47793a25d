import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict, cross_val_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from turnprobe.probes import LogisticProbe, MLPProbe, MLPRegressionProbe, Residualiser, RidgeProbe


@parametrize_with_checks([LogisticProbe(), MLPProbe(), MLPRegressionProbe(), RidgeProbe(), Residualiser()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def correlated_problem(rows, columns, strength, seed=0):
    """Columns whose variances span four decades, as an encoder's do."""
    rng = np.random.default_rng(seed)
    mixing = np.linalg.qr(rng.normal(size=(columns, columns)))[0] * np.logspace(0, -2, columns)
    features = StandardScaler().fit_transform(rng.standard_t(5, (2 * rows, columns)) @ mixing.T)
    logits = features @ rng.normal(size=columns)
    labels = (rng.random(2 * rows) < expit(strength * logits / logits.std())).astype(int)
    return features[:rows], labels[:rows], features[rows:], labels[rows:]


def converged(features, labels, C):
    return LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12, max_iter=1000).fit(features, labels)


def bits(model, features, labels):
    return log_loss(labels, expit(model.decision_function(features).astype(np.float64))) / np.log(2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("C", [1e-5, 1e-2, 1, 100])
@pytest.mark.parametrize(("rows", "columns", "strength"), [(6000, 120, 2), (6000, 120, 40), (150, 300, 3), (500, 2, 1)])
def test_the_logistic_fit_is_within_1e_5_bits_of_scikit_learn(rows, columns, strength, C, dtype):
    features, labels, new_features, new_labels = correlated_problem(rows, columns, strength)
    ours = LogisticProbe(C=C).fit(features.astype(dtype), labels)
    theirs = converged(features.astype(dtype).astype(np.float64), labels, C)
    assert bits(ours, new_features, new_labels) == approx(bits(theirs, new_features, new_labels), abs=1e-5)


def graded(features, classes, rng):
    """Numbers, or classes of unequal size."""
    scores = features @ rng.normal(0, 1.5 * features.shape[1] ** -0.5, (features.shape[1], classes))
    if classes == 1:
        return scores[:, 0] + rng.normal(size=len(scores))
    return (scores + rng.gumbel(size=scores.shape) + np.linspace(0, 1.5, classes)).argmax(axis=1)


@pytest.mark.parametrize("C", [1e-3, 1])
@pytest.mark.parametrize(("rows", "columns", "classes"), [(2000, 60, 5), (200, 150, 3), (600, 30, 2)])
def test_unequal_classes_are_fitted_as_scikit_learn_balances_them(rows, columns, classes, C):
    features, _, new_features, _ = correlated_problem(rows, columns, 1)
    labels = graded(features, classes, np.random.default_rng(0))
    ours = LogisticProbe(C=C, balanced=True).fit(features.astype(np.float32), labels)
    theirs = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12, class_weight="balanced").fit(features, labels)
    np.testing.assert_allclose(ours.predict_proba(new_features), theirs.predict_proba(new_features), atol=1e-4)


@pytest.mark.parametrize(("rows", "columns"), [(2000, 60), (120, 300)])
def test_a_family_on_numbers_is_scikit_learns_ridge_at_the_penalty_that_it_would_choose(rows, columns):
    features, _, _, _ = correlated_problem(rows, columns, 1)
    values, groups = graded(features, 1, np.random.default_rng(0)), np.arange(rows) % 12
    blocks = [values[:, None] + np.random.default_rng(seed).normal(size=(rows, 2)) for seed in (1, 2)]
    family = LogisticProbe().fit_family(features, blocks, values, groups)
    for member, block in zip(family, (features[:, :0], *blocks), strict=True):
        ridge = Ridge(1 / member.C_).fit(np.hstack([features, block]), values)
        np.testing.assert_allclose(member.coef_[0], ridge.coef_, atol=1e-5)
    scores = {
        C: cross_val_score(
            Ridge(1 / C), features, values, groups=groups, cv=GroupKFold(4), scoring="neg_mean_squared_error"
        ).mean()
        for C in family[0].scores_
    }
    assert max(scores, key=scores.get) == family[0].C_


def test_the_mlp_finds_several_classes_that_no_linear_detector_can():
    features = np.random.default_rng(0).normal(size=(5000, 4)).astype(np.float32)
    labels = np.digitize(np.abs(features[:, 0]), [0.5, 1.6])
    fitted = MLPProbe(balanced=True).fit(features[:4000], labels[:4000], np.arange(4000) // 200)
    assert all((fitted.predict(features[4000:]) == label)[labels[4000:] == label].mean() > 0.9 for label in range(3))


def test_additions_fitted_as_one_batch_match_separate_fits():
    features, labels, _, _ = correlated_problem(3000, 80, 2)
    rng = np.random.default_rng(1)
    blocks = [rng.normal(size=(3000, 2)) + shift * labels[:, None] for shift in (0, 0.1, 1, 8)] + [features[:, :2]]
    alone, *others = LogisticProbe(C=0.1).fit(features, labels).fit_additions(features, blocks, labels, None)
    for model, block in zip((alone, *others), (features[:, :0], *blocks), strict=True):
        np.testing.assert_allclose(model.coef_, converged(np.hstack([features, block]), labels, 0.1).coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("scoring", "strength", "scale"), [("bits", 2, 1), ("auc", 2, 1), ("bits", 2, 0.02), ("bits", 0.3, 30)]
)
def test_c_is_chosen_on_held_out_groups_and_never_at_the_grids_edge(scoring, strength, scale):
    features, labels, _, _ = correlated_problem(1200, 40, strength)
    features, groups = scale * features, np.arange(1200) // 100
    probe = LogisticProbe(scoring=scoring).fit(features, labels, groups)

    def score(model, held_out, truth):
        if scoring == "auc":
            return roc_auc_score(truth, model.decision_function(held_out))
        return log_loss(truth, model.predict_proba(held_out), sample_weight=1 / np.bincount(truth)[truth]) / np.log(2)

    expected = {
        C: cross_val_score(
            converged(features, labels, C), features, labels, groups=groups, cv=GroupKFold(4), scoring=score
        ).mean()
        for C in probe.scores_
    }
    assert probe.scores_ == approx(expected, abs=3e-4)
    assert expected[probe.C_] == approx((max if scoring == "auc" else min)(expected.values()), abs=1e-4)
    assert min(probe.scores_) < probe.C_ < max(probe.scores_)


def test_the_mlp_finds_what_no_linear_detector_can():
    features = np.random.default_rng(0).normal(size=(6000, 6)).astype(np.float32)
    labels = (features[:, 0] * features[:, 1] > 0).astype(int)
    fitted = [
        probe.fit(features[:4000], labels[:4000], np.arange(4000) // 200) for probe in (MLPProbe(), LogisticProbe())
    ]
    assert [probe.score(features[4000:], labels[4000:]) for probe in fitted] == approx([0.98, 0.5], abs=0.06)


def test_the_mlp_stops_on_held_out_speakers_and_so_does_not_learn_who_is_who():
    rng = np.random.default_rng(0)
    speakers = np.repeat(np.arange(100), 40)
    features = rng.normal(size=(100, 30))[speakers] + rng.normal(0, 0.1, (4000, 30))
    labels = rng.integers(0, 2, 100)[speakers]
    shuffled = rng.permutation(4000)
    by_speaker, by_row = (
        MLPProbe().fit(features[shuffled], labels[shuffled], groups) for groups in (speakers[shuffled], None)
    )
    assert bits(by_row, features, labels) < 0.05 < 0.4 < bits(by_speaker, features, labels)


def test_mlps_trained_side_by_side_share_their_luck_and_do_not_affect_each_other():
    features, labels, _, _ = correlated_problem(1500, 10, 2)
    blocks = [np.zeros((1500, 1)), labels[:, None] + np.random.default_rng(0).normal(size=(1500, 1))]
    alone, with_zeros, _ = MLPProbe().fit_family(features, blocks, labels, None)
    expected = MLPProbe().fit(features, labels).decision_function(features)
    np.testing.assert_allclose(alone.decision_function(features), expected, atol=1e-6)
    np.testing.assert_allclose(with_zeros.decision_function(np.hstack([features, blocks[0]])), expected, atol=1e-6)


def test_ridge_agrees_with_scikit_learn_in_its_choice_of_penalty_and_its_fit():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 50
    features = rng.normal(size=(600, 60)) + rng.normal(size=(12, 60))[groups] + 3
    targets = features @ rng.normal(size=(60, 4)) * [1, 0.1, 0.02, 0] + rng.normal(size=(600, 4)) + 5
    alphas = [0.1, 10, 100, 1000, 1e5]
    errors = [
        np.square(cross_val_predict(Ridge(alpha), features, targets, groups=groups, cv=GroupKFold(4)) - targets).sum(
            axis=0
        )
        for alpha in alphas
    ]
    best = np.array(alphas)[np.argmin(errors, axis=0)]
    probe = RidgeProbe(alphas).fit(features, targets, groups)
    assert probe.alpha_.tolist() == best.tolist()
    assert len(set(best)) > 2
    np.testing.assert_allclose(probe.predict(features), Ridge(best).fit(features, targets).predict(features), atol=1e-8)


def test_ridge_on_many_columns_is_scikit_learns():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(700, 450)).cumsum(axis=1), rng.normal(size=(700, 2))
    assert RidgeProbe([3.0]).fit(features, targets).coef_ == approx(Ridge(3.0).fit(features, targets).coef_, abs=1e-9)
