import numpy as np

from turnprobe.probes.estimators.column_penalties import inverse_penalties
from turnprobe.probes.estimators.likelihoods import TwoClasses


def chosen(shifts):
    rng = np.random.default_rng(0)
    signs = np.resize([-1.0, 1.0], 8000)
    added = rng.standard_normal((len(signs), len(shifts))) + signs[:, None] * shifts
    return inverse_penalties(
        np.zeros((1, len(signs))), TwoClasses(signs), np.ones(len(signs)), added, np.arange(len(signs)) // 2000
    )


def test_one_useful_column_is_left_nearly_free_and_the_idle_ones_are_not():
    found = chosen(np.r_[0.15, np.zeros(80)])
    assert found[0] > 0.01
    assert np.median(found[1:]) < found[0] / 1000


def test_a_cue_in_every_column_gets_an_even_penalty_near_the_best_one():
    # Each true weight is twice its shift, and the best C is the weights' mean square.
    found = chosen(np.full(81, 0.02))
    assert len(set(found)) == 1
    assert 0.04**2 / 4 < found[0] < 0.04**2 * 4
