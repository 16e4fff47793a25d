"""A few corpora of each kind that `make calibrate` counts. The strengths are worth about 0.01 bits."""

from collections import Counter

import pytest

from tests.support.calibration import Case, trial
from tests.support.label_simulation import TARGETS, LabelCase, label_trial
from tests.support.simulation import WITHOUT_TIMING

pytestmark = pytest.mark.slow

STRENGTHS = {"linear": 0.34, "slow": 0.57, "rise-or-fall": 0.76, "brief": 1.54}


def verdicts(cases):
    found = (trial(case, 1000 + number, ["logistic"])[1]["verdict"].item() for number, case in enumerate(cases))
    return Counter(found)


def test_without_timing_nothing_helps():
    cases = [Case(kinds, 40, sampled=sampled) for kinds in WITHOUT_TIMING * 2 for sampled in (False, True)]
    assert verdicts(cases)["helps"] <= 1


def test_a_gain_is_neither_redundant_nor_a_shortcut_where_there_is_too_little_to_learn_it_from():
    cases = [Case(cue, 12, strength, columns=columns) for cue, strength in STRENGTHS.items() for columns in (5, 82)]
    assert set(verdicts(cases * 2)) <= {"helps", "inconclusive"}


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (Case("linear", 200, STRENGTHS["linear"], columns=82), "helps"),
        (Case("rise-or-fall", 200, STRENGTHS["rise-or-fall"]), "helps"),
        (Case("slow", 200, 1.25 * STRENGTHS["slow"]), "helps"),  # At 0.01 bits it is often missed.
        (Case("noise", 200), "redundant"),
        (Case("cut", 200, sampled=True), "shortcut"),
        (Case("counter+speaker", 40, dims=768, sampled=True), "shortcut"),
        (Case("one side", 60, 1.5), "inconclusive"),
    ],
    ids=lambda value: getattr(value, "kinds", value),
)
def test_each_truth_gets_its_verdict(case, expected):
    assert verdicts([case]) == {expected: 1}


def label_verdict(target, labels, added):
    case = LabelCase(target, labels, 100 if target == "by speaker" else 24, added, 0.8)
    return label_trial(case, 1000, ["logistic"])[1]["verdict"].item()


@pytest.mark.parametrize(("target", "labels"), TARGETS)
def test_a_strong_cue_helps_every_target(target, labels):
    assert label_verdict(target, labels, "cue") == "helps"


def test_who_is_speaking_helps_no_more_targets_than_chance_allows():
    found = Counter(label_verdict(*one, "identity" if one[0] == "by speaker" else "habit") for one in TARGETS)
    assert found["helps"] <= 1 < found["shortcut"]
