import numpy as np
import pytest

from tests.support.calibration import trial

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("speakers", "corpora"), [(12, 48), (40, 24)])
def test_quick_calibration_without_timing(speakers, corpora):
    trials = [trial(speakers, number, 0.0, "strict", ["logistic"]) for number in range(1000, 1000 + corpora)]
    assert sum(outcome["helps"] for outcome in trials) <= 1
    assert np.mean([outcome["excludes 0, logistic"] for outcome in trials]) <= 0.13


def test_quick_calibration_with_timing():
    assert sum(trial(200, number, 0.35, "strict", ["logistic"])["helps"] for number in range(1000, 1006)) >= 4
