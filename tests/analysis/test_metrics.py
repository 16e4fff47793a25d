import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from turnprobe.analysis import metrics
from turnprobe.analysis.bootstrap import speaker_draws
from turnprobe.analysis.metrics import Scorer, r_squared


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
