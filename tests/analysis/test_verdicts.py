import pandas as pd
import pytest

from turnprobe.analysis.report.answer import answer
from turnprobe.analysis.tables import Results
from turnprobe.analysis.verdicts import VERDICT_KEYS, verdict_table


def curve(layer="0", **by_detector):
    """Each detector has (value, half width) for gain, gain_shifted and gain_corrected."""
    rows = [
        {"detector": detector, "quantity": name, "value": value, "low": value - half, "high": value + half}
        for detector, gains in by_detector.items()
        for name, (value, half) in zip(("gain", "gain_shifted", "gain_corrected"), gains, strict=True)
    ]
    for detector, ((gain, _), *_) in by_detector.items():
        rows += [{"detector": detector, "quantity": "alone", "value": 0.5}]
        rows += [{"detector": detector, "quantity": "joint", "value": 0.5 - gain}]
    return pd.DataFrame(rows).assign(**dict.fromkeys(VERDICT_KEYS, "x") | {"layer": layer})


def decide(**by_detector):
    return verdict_table(curve(**by_detector), speakers=100, units=100).iloc[0]


HELPS = [(0.02, 0.005), (0.01, 0.005), (0.01, 0.005)]
SHORTCUT = [(0.02, 0.005), (0.02, 0.005), (0, 0.002)]
MORE_TIMING = [(0.03, 0.005), (0.02, 0.005), (0.01, 0.005)]
LARGE_SHORTCUT = [(0.05, 0.005), (0.05, 0.005), (0, 0.002)]
PERHAPS_TIMING = [(0.02, 0.005), (0.014, 0.005), (0.006, 0.007)]
A_SLIVER_OF_TIMING = [(0.2, 0.02), (0.197, 0.02), (0.003, 0.002)]
REDUNDANT = [(0.001, 0.0005), (0, 0.001), (0.001, 0.0005)]
UNSURE = [(0.01, 0.02), (0, 0.02), (0.01, 0.02)]


@pytest.mark.parametrize(
    ("logistic", "mlp", "expected"),
    [
        (HELPS, HELPS, ("helps", "logistic")),
        (SHORTCUT, REDUNDANT, ("shortcut", "logistic")),
        (REDUNDANT, REDUNDANT, ("redundant", "logistic")),
        (REDUNDANT, UNSURE, ("inconclusive", "mlp")),
        (A_SLIVER_OF_TIMING, SHORTCUT, ("shortcut", "logistic")),
        (PERHAPS_TIMING, PERHAPS_TIMING, ("inconclusive", "logistic")),
        (UNSURE, REDUNDANT, ("inconclusive", "logistic")),
        (SHORTCUT, MORE_TIMING, ("helps", "mlp")),
        (LARGE_SHORTCUT, HELPS, ("shortcut", "logistic")),
        (REDUNDANT, SHORTCUT, ("shortcut", "mlp")),
    ],
)
def test_verdicts(logistic, mlp, expected):
    assert tuple(decide(logistic=logistic, mlp=mlp)[["verdict", "detector"]]) == expected


def test_halving_an_interval_takes_four_times_the_speakers():
    assert decide(logistic=UNSURE)["speakers_needed"] == 400


def test_an_interval_around_nothing_shrinks_faster_and_the_slower_detector_decides():
    wide, wider = ([(-0.001, half), (0, half), (0, half)] for half in (0.0109, 0.0159))
    assert decide(logistic=wide, mlp=wider)["speakers_needed"] == 300


def test_a_narrow_verdict_is_beyond_chance_by_itself_but_not_among_13_layers():
    narrow = [(0.01, 0.009), (0, 0.001), (0.01, 0.009)]
    assert decide(logistic=narrow)["beyond_chance"]
    layers = [curve(str(n), logistic=gains) for n, gains in enumerate([HELPS, narrow, *[UNSURE] * 11])]
    found = verdict_table(pd.concat(layers), speakers=100, units=100)
    assert found["verdict"].tolist()[:3] == ["helps", "helps", "inconclusive"]
    assert found["beyond_chance"].tolist() == [True] + [False] * 12
    results = Results(
        {"verdicts": found, "curve": pd.concat(layers).assign(metric="bits", collar="10")},
        {"probe": {"reported_speakers": 100, "protocol": "strict"}},
    )
    opening = answer(results, "x", "x")[0]
    assert opening.lead == "x stops clearly helping x after layer 0."
    assert "1 more layer is narrow enough to be chance" in opening.detail


def test_an_outdone_mlp_has_no_say_in_the_speakers_needed():
    unsure = [(0.05, 0.1), (0.04, 0.1), (0.01, 0.02)]
    assert decide(logistic=unsure, mlp=HELPS)["speakers_needed"] == decide(logistic=unsure)["speakers_needed"] > 300
