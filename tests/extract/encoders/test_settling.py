"""The choice of precision, on planted errors."""

import numpy as np
import pytest
import torch

from turnprobe.extract.encoders import settling
from turnprobe.extract.encoders.precision import Precision
from turnprobe.extract.encoders.runner import Runner


class TwelveLayers:
    """Its cuts each cost 30 s, so the check begins with two."""

    layers, fragile_submodules, checked_against = [str(number) for number in range(12)], (), "a formula"
    model = torch.nn.Identity()

    def padded_seconds(self, seconds):
        return 30

    def submodules(self, layer):
        return {f"{part} {layer}": [] for part in ("attention", "block")}


@pytest.fixture
def settle(monkeypatch):
    def settled(error_of):
        """`error_of` takes a cut's number and the parts in float32. Return the precision, and the cuts checked."""
        checked = []

        class Planted:
            layers = TwelveLayers.layers

            def __init__(self, runner, cuts):
                self.add(cuts)

            def add(self, cuts):
                checked.extend(row for row, _, _ in cuts)

            def errors_at(self, precision):
                errors = [error_of(row, precision.exact_parts) * (precision.dtype != "float32") for row in checked]
                return (np.outer(errors, np.linspace(0, 1, 12)),) * 2

        monkeypatch.setattr(settling, "Check", Planted)
        monkeypatch.setattr(settling, "half_types", lambda device: ["bfloat16"])
        runner = Runner(TwelveLayers(), TwelveLayers.layers, torch.device("cpu"), 1)
        return settling.settle_precision(runner, "auto", [(row, None, 1.0) for row in range(8)])[0], len(checked)

    return settled


def test_a_clear_case_needs_two_cuts(settle):
    assert settle(lambda row, parts: 1e-4) == (Precision("bfloat16"), 2)


def test_one_poor_cut_among_the_first_does_not_cost_half_precision(settle):
    assert settle(lambda row, parts: 1.2e-3 if row == 0 else 2e-4) == (Precision("bfloat16"), 8)


@pytest.mark.parametrize("error_of", [lambda row, parts: 1.1e-3, lambda row, parts: [9e-4, 9e-4, 6e-3, 0][row % 4]])
def test_a_mean_or_a_cut_beyond_the_promise_does(error_of, settle):
    assert settle(error_of)[0] == Precision()


def test_an_error_that_is_spread_over_the_front_keeps_the_back_in_half_precision(settle):
    precision, _ = settle(lambda row, parts: 1e-4 if "block 5" in parts else 1e-2)
    assert precision.dtype == "bfloat16"
    assert not {f"block {number}" for number in range(6, 11)} & set(precision.exact_parts)
