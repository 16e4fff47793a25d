import numpy as np
from pytest import approx
from scipy import stats

from tests.support.wer_coverage import coverage
from turnprobe.analysis.asr.paired import over_seeds, resampled_sums
from turnprobe.extract.frames import rng_for


def test_weights_are_poisson_within_drawn_speakers():
    # Each of a draw's S speakers adds a Poisson-weighted sum, which gives the variance below.
    values, speakers = np.random.default_rng(0).integers(0, 9, (60, 1)), np.arange(60) % 7
    totals = np.bincount(speakers, values[:, 0])
    sums = resampled_sums(values, speakers, rng_for(0))[:, 0]
    assert sums[0] == values.sum() == approx(sums[1:].mean(), rel=0.003)
    assert sums[1:].var() == approx(np.square(values).sum() + 7 * totals.var(), rel=0.02)

    alone = resampled_sums(np.eye(3), np.arange(3), rng_for(0))[1:].astype(int)
    assert np.bincount(alone.ravel())[:5] / alone.size == approx(stats.poisson.pmf(range(5), 1), abs=0.003)


def test_a_crossed_group_is_resampled_too():
    sums = resampled_sums(np.ones((1000, 1)), np.arange(1000), rng_for(0), 4000, crossed=np.arange(1000) % 4)
    one_group = (np.arange(1000) % 4 == 0)[:, None]
    group_sums = resampled_sums(one_group, np.arange(1000), rng_for(0), 4000, crossed=np.arange(1000) % 4)
    assert sums[1:].mean() == approx(1000, rel=0.01)
    assert (group_sums[1:] == 0).mean() == approx(0.75**4, abs=0.03)


def test_intervals_cover_the_truth_under_speaker_and_seed_effects():
    covered = coverage(speakers=12, seed_effect=1.0, corpora=300, draws=1000)
    assert covered["strict"] >= 0.92
    assert covered["paper"] < covered["strict"]


def test_seeds_alone_give_students_interval():
    by_seed = np.tile([1.0, 2.0, 4.5], (100_001, 1))
    low, high = np.quantile(over_seeds(by_seed, 1, "strict", rng_for(0))[1:], [0.025, 0.975])
    assert (low, high) == approx(stats.ttest_1samp(by_seed[0], 0).confidence_interval(), abs=0.15)
