import numpy as np
from pytest import approx
from scipy import stats

from turnprobe.analysis.bootstrap import leave_one_out, tail_share, two_sided_p


def test_tails_widen_for_few_speakers():
    assert tail_share(12, True) == approx(stats.norm.cdf(-np.sqrt(12 / 11) * stats.t.ppf(0.975, 11)))
    assert (tail_share(12, False), tail_share(100_000, True)) == approx((0.025, 0.025), abs=1e-5)


def test_the_p_value_of_a_mean_is_students():
    gains = np.random.default_rng(0).normal(0.5, 1, 15)
    assert two_sided_p(gains.mean(), leave_one_out(15) @ gains / 14, 0) == approx(stats.ttest_1samp(gains, 0).pvalue)
