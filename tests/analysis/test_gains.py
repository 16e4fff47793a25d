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
