import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score
from statsmodels.multivariate.cancorr import CanCorr

from turnprobe.analysis import metrics
from turnprobe.analysis.bootstrap import leave_one_out, speaker_draws, tail_share, two_sided_p
from turnprobe.analysis.gains import Scores
from turnprobe.analysis.metrics import Scorer, r_squared
from turnprobe.analysis.similarity import View, similarities
from turnprobe.analysis.verdicts import VERDICT_KEYS, verdict_table


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_each_draw_equals_scoring_the_resampled_speakers(decimals):
    rng = np.random.default_rng(0)
    labels, speakers = rng.choice([-1, 0, 0, 1], 900), rng.integers(0, 9, 900)
    logits = (rng.normal(size=900) + labels).round(decimals)
    weights = speaker_draws(9, rng)[:6]
    found = [Scorer(labels, speakers, weights).score(metric, logits, logits > 0) for metric in metrics.METRICS]
    for counts, scores in zip(weights.astype(int), np.transpose(found), strict=True):
        rows = np.repeat(np.arange(900), counts[speakers] * (labels >= 0))
        truth = labels[rows]
        bits = log_loss(truth, expit(logits[rows]), sample_weight=1 / np.bincount(truth)[truth]) / np.log(2)
        assert scores == approx([bits, roc_auc_score(truth, logits[rows]), (logits[rows][truth == 0] > 0).mean()])


@pytest.mark.parametrize("speakers", [1, 7, 50, 800])
@pytest.mark.parametrize(
    ("sizes", "apart"), [((200, 900), 1), ((900, 200), -1), ((90, 90), 20), ((0, 5), 0), ((5, 0), 0)]
)
def test_concordant_pairs_are_those_of_comparing_every_pair(speakers, sizes, apart):
    rng = np.random.default_rng(speakers)
    positives, negatives = (rng.normal(mean, 1, size).round(2) for mean, size in zip((apart, 0), sizes, strict=True))
    ours, theirs = (rng.integers(speakers, size=size) for size in sizes)
    expected = np.zeros((speakers, speakers))
    np.add.at(expected, (ours[:, None], theirs), (np.sign(positives[:, None] - negatives) + 1) / 2)
    assert np.array_equal(metrics.concordant_pairs(positives, ours, negatives, theirs, speakers), expected)


def test_r_squared_is_against_the_fit_mean():
    targets, guesses = np.array([[4.0], [6.0]]), np.array([[5.0], [5.0]])
    assert r_squared(targets, guesses, np.array([0.0]), np.array([0, 1]), np.ones((1, 2))) == approx(1 - 2 / 52)


def test_tails_widen_for_few_speakers():
    assert tail_share(12, True) == approx(stats.norm.cdf(-np.sqrt(12 / 11) * stats.t.ppf(0.975, 11)))
    assert (tail_share(12, False), tail_share(100_000, True)) == approx((0.025, 0.025), abs=1e-5)


def test_the_p_value_of_a_mean_is_students():
    gains = np.random.default_rng(0).normal(0.5, 1, 15)
    assert two_sided_p(gains.mean(), leave_one_out(15) @ gains / 14, 0) == approx(stats.ttest_1samp(gains, 0).pvalue)


@pytest.mark.parametrize(("metric", "sense"), [("auc", 1), ("bits", -1), ("false_alarms", -1)])
def test_a_positive_gain_means_help(metric, sense):
    alone, joint, mean = (np.array([0.5 + sense * gain]) for gain in (0, 0.3, 0.05))
    found = Scores(metric, alone, joint, 0.5 + sense * np.array([[0.05], [0.15]]), mean).quantities()
    assert [found[name][0] for name in ("gain", "gain_shifted", "gain_mean", "gain_corrected")] == approx(
        [0.3, 0.1, 0.05, 0.2]
    )


def decide(**by_detector):
    """Each detector has (value, half width) for gain, gain_shifted and gain_corrected."""
    rows = [
        {"detector": detector, "quantity": name, "value": value, "low": value - half, "high": value + half}
        for detector, gains in by_detector.items()
        for name, (value, half) in zip(("gain", "gain_shifted", "gain_corrected"), gains, strict=True)
    ]
    return verdict_table(pd.DataFrame(rows).assign(**dict.fromkeys(VERDICT_KEYS, "x")), speakers=100).iloc[0]


HELPS = [(0.02, 0.005), (0.01, 0.005), (0.01, 0.005)]
SHORTCUT = [(0.02, 0.005), (0.02, 0.005), (0, 0.002)]
REDUNDANT = [(0.001, 0.0005), (0, 0.001), (0.001, 0.0005)]
UNSURE = [(0.01, 0.02), (0, 0.02), (0.01, 0.02)]


@pytest.mark.parametrize(
    ("logistic", "mlp", "expected"),
    [
        (HELPS, HELPS, ("helps", "logistic")),
        (SHORTCUT, REDUNDANT, ("shortcut", "logistic")),
        (REDUNDANT, UNSURE, ("redundant", "logistic")),
        (UNSURE, REDUNDANT, ("inconclusive", "logistic")),
        (SHORTCUT, HELPS, ("helps", "mlp")),
        (REDUNDANT, SHORTCUT, ("shortcut", "mlp")),
    ],
)
def test_verdicts(logistic, mlp, expected):
    assert tuple(decide(logistic=logistic, mlp=mlp)[["verdict", "detector"]]) == expected


def test_halving_an_interval_takes_four_times_the_speakers():
    assert decide(logistic=UNSURE)["speakers_needed"] == 400


def similarity(a, b, held_out=False):
    views = (View.of(x[:2000], x[2000:]) if held_out else View.of(x, x) for x in (a, b))
    return similarities(
        *views, [slice(None), np.random.default_rng(0).permutation(len(a) - 2000 if held_out else len(a))]
    )


@pytest.fixture
def related():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(4000, 12)) @ rng.normal(size=(12, 12)) + 7
    return a, a[:, :3] @ rng.normal(size=(3, 5)) + 4 * rng.normal(size=(4000, 5)) - 2


def test_cca_agrees_with_statsmodels_and_the_others_with_their_formulas(related):
    a, b = (x - x.mean(axis=0) for x in related)
    found, reference = similarity(*related)[0], CanCorr(b, a)
    np.testing.assert_allclose(found.correlations, reference.cancorr, atol=1e-9)
    assert found.mean_cca == approx(reference.cancorr.mean())
    importance = np.abs(np.linalg.qr(a @ reference.x_cancoef)[0].T @ a).sum(axis=1)
    assert found.pwcca == approx(np.average(reference.cancorr, weights=importance))
    kernel_a, kernel_b = a @ a.T, b @ b.T
    assert found.cka == approx(np.sum(kernel_a * kernel_b) / np.linalg.norm(kernel_a) / np.linalg.norm(kernel_b))


def test_a_rotated_copy_scores_1_even_after_layer_norm_and_float16(related):
    normed = related[0] - related[0].mean(axis=1, keepdims=True)
    rotated = normed @ stats.ortho_group.rvs(12, random_state=0) + 3
    found = similarity(normed.astype(np.float16), rotated.astype(np.float16), held_out=True)[0]
    assert len(found.correlations) == 11
    assert (found.mean_cca, found.pwcca, found.cka) == approx((1, 1, 1), abs=1e-3)


def test_noise_scores_at_the_floor_even_with_almost_as_many_dimensions_as_frames():
    a, b = np.random.default_rng(0).normal(size=(2, 4000, 600))
    found, floor = similarity(a, b, held_out=True)
    assert (found.mean_cca, found.pwcca, found.cka) == approx((floor.mean_cca, floor.pwcca, floor.cka), abs=0.01)
    assert abs(found.mean_cca) < 0.01
