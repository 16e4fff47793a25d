"""The ceiling, against gains that follow from a formula."""

import numpy as np
import pytest
from pytest import approx

from turnprobe.probes.ceiling import Slopes, gain_ceiling

# Two unit normals this far apart tell their classes apart by about d² / 8 nats.
DISTANCE = 0.24
BITS = DISTANCE**2 / 8 / np.log(2)


def ceiling(frames, columns, distance, rng):
    by_split = []
    for _ in range(4):
        labels = np.arange(frames // 4) % 2
        added = rng.standard_normal((len(labels), columns)) + (labels[:, None] - 0.5) * distance / columns**0.5
        by_split.append(Slopes.of(np.zeros(len(labels)), labels, added, np.arange(len(labels)) // 20))
    return gain_ceiling(by_split)


def test_it_closes_on_the_true_gain():
    rng = np.random.default_rng(0)
    assert ceiling(400_000, 10, DISTANCE, rng) == approx(BITS, rel=0.1)
    assert ceiling(400_000, 10, 0, rng) < BITS / 50


@pytest.mark.parametrize(("frames", "columns"), [(240, 1), (4000, 5), (2000, 100), (240, 400)])
def test_it_lies_above_a_gain_that_is_too_thinly_spread_to_learn(frames, columns):
    rng = np.random.default_rng(0)
    corpora = 20 if columns > frames else 100
    assert np.mean([ceiling(frames, columns, DISTANCE, rng) >= BITS for _ in range(corpora)]) >= 0.9


def test_what_recalibrating_the_layer_would_gain_is_not_counted():
    rng = np.random.default_rng(0)
    labels = np.arange(20_000) % 2
    by_split = []
    for _ in range(4):
        timid_logits = (rng.standard_normal(len(labels)) + labels - 0.5) / 3
        by_split.append(Slopes.of(timid_logits, labels, 3 * timid_logits[:, None], np.arange(len(labels)) // 20))
    assert gain_ceiling(by_split) < 1e-4


def test_it_closes_on_the_true_gain_for_numbers_and_for_several_classes():
    rng, rows = np.random.default_rng(0), 60_000
    units = np.arange(rows) // 20

    def of_numbers():  # The column explains 2% of the variance.
        added = rng.standard_normal((rows, 5))
        return Slopes.of(np.zeros(rows), 0.3 * (0.02**0.5 * added[:, 0] + rng.normal(0, 0.98**0.5, rows)), added, units)

    def of_classes():  # The classes' means have a variance of 0.02.
        labels = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
        means = 0.2 * np.array([1, 0, -1, 0])[labels, None] * np.eye(5)[0]
        return Slopes.of(np.zeros((4, rows)), labels, rng.standard_normal((rows, 5)) + means, units)

    for slopes in (of_numbers, of_classes):
        assert gain_ceiling([slopes() for _ in range(4)]) == approx(1.05 * 0.01 / np.log(2), rel=0.1)
