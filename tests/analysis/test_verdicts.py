import pandas as pd
import pytest

from turnprobe.analysis.verdicts import VERDICT_KEYS, verdict_table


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
