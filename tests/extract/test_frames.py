import numpy as np
import pytest

from turnprobe.extract.frames import Timing, frame_at, pool_max, pool_mean, rng_for


def test_an_instant_on_a_frame_edge_belongs_to_the_later_frame():
    assert [frame_at(k * 0.04) for k in range(400)] == list(range(400))
    assert frame_at(0.0399) == 0


@pytest.mark.parametrize(
    ("timing", "count", "means"),
    [
        (Timing(100, 5), 12, [1.5, 5.5, 9.5]),
        (Timing(50, 0), 6, [0.5, 2.5, 4.5]),
        (Timing(50, 12.5), 5, [0.5, 2.5, 4]),
        (Timing(50, 45), 4, [0, 0.5, 2.5]),  # nothing is centred in the first frame, so it takes the nearest
        (Timing(12.5, 40), 2, [0, 0, 1]),
    ],
)
def test_frames_are_pooled_by_their_centre_times(timing, count, means):
    assert pool_mean(np.arange(count, dtype=np.float32)[:, None], timing, 3)[:, 0].tolist() == means


def test_max_pooling_takes_each_frames_own_rows():
    rows = np.array([[-5.0], [-1], [-7], [-2], [-9], [-8]])
    assert pool_max(rows, Timing(100, 5), 2)[:, 0].tolist() == [-1, -8]


def test_randomness_follows_identity():
    assert rng_for(0, "a").random() == rng_for(0, "a").random() != rng_for(0, "b").random()
