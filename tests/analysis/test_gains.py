import numpy as np
import pytest
from pytest import approx

from turnprobe.analysis.gains import Scores


@pytest.mark.parametrize(("metric", "sense"), [("auc", 1), ("bits", -1), ("false_alarms", -1)])
def test_a_positive_gain_means_help(metric, sense):
    alone, joint, mean = (np.array([0.5 + sense * gain]) for gain in (0, 0.3, 0.05))
    found = Scores(metric, alone, joint, 0.5 + sense * np.array([[0.05], [0.15]]), mean).quantities()
    assert [found[name][0] for name in ("gain", "gain_shifted", "gain_mean", "gain_corrected")] == approx(
        [0.3, 0.1, 0.05, 0.2]
    )


@pytest.mark.parametrize("luck", [0.0, 2.0])
def test_refit_variance_is_the_luck_of_fitting_without_that_of_the_speakers(luck):
    rng = np.random.default_rng(0)

    def estimate():
        values = rng.normal(0, luck, (5, 1)) + rng.normal(0, 0.3, (5, 1))
        draws = np.hstack([values, values + rng.normal(0, 0.3, (5, 200))])
        return Scores("bits", draws[0], draws[0], list(draws)).refit_variance()

    assert np.mean([estimate() for _ in range(1000)]) == approx(1.2 * luck**2, rel=0.06, abs=0.04)
