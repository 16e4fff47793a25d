import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, softmax
from scipy.stats import norm
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from turnprobe.analysis import metrics
from turnprobe.analysis.bootstrap import speaker_draws
from turnprobe.analysis.metrics import Scorer, r_squared


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_each_draw_equals_scoring_the_resampled_speakers(decimals):
    rng = np.random.default_rng(0)
    labels, speakers = rng.choice([-1, 0, 0, 1], 900), rng.integers(0, 9, 900)
    logits = (rng.normal(size=900) + labels).round(decimals)
    weights = speaker_draws(9, rng)[:6]
    found = [Scorer(labels, speakers, weights).score(metric, logits, logits > 0) for metric in metrics.metrics_for(2)]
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


def test_several_classes_and_numbers_are_scored_as_scikit_learn_scores_them_in_every_draw():
    rng = np.random.default_rng(0)
    speakers, draws = rng.integers(6, size=300), np.array([[1.0] * 6, [2, 0, 1, 0, 3, 0]])
    labels = rng.choice([-1, 0, 1, 2, 3], 300, p=[0.1, 0.4, 0.3, 0.1, 0.1])
    logits, values = rng.normal(size=(4, 300)) + (labels == np.arange(4)[:, None]), rng.normal(size=300)
    of_classes, of_numbers = (
        Scorer(truth, speakers, draws) for truth in (labels, np.where(labels < 0, np.nan, values))
    )
    guesses = values / 2 + logits[0] / 3
    for draw, counts in enumerate(draws.astype(int)):
        rows = np.repeat(np.arange(300), counts[speakers] * (labels >= 0))
        chances, weights = softmax(logits.T[rows], axis=1), 1 / np.bincount(labels[rows])[labels[rows]]
        assert of_classes.bits(logits)[draw] == approx(
            log_loss(labels[rows], chances, sample_weight=weights) / np.log(2)
        )
        assert of_classes.auc(logits)[draw] == approx(roc_auc_score(labels[rows], chances, multi_class="ovr"))
        assert of_numbers.r2(guesses)[draw] == approx(r2_score(values[rows], guesses[rows]))
        errors = values[rows] - guesses[rows]
        assert of_numbers.bits(guesses)[draw] == approx(
            -norm.logpdf(errors, 0, np.mean(errors**2) ** 0.5).mean() / np.log(2)
        )
