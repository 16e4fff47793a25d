import numpy as np

from turnprobe.probes.endpointing import Policy, Tradeoff


def test_a_policy_fires_at_its_first_sure_query_or_its_time_out():
    asked = np.array([[0.9, 0.1, 0.1, 0.1], [0.2, 0.2, 0.8, 0.9], [0.2, 0.2, 0.2, 0.9], [0.2, np.nan, np.nan, np.nan]])
    assert Policy(0.5, timeout=0.6).firing_delay(asked).tolist() == [0.1, 0.45, 0.6, 0.6]


def test_a_perfect_detector_gets_no_cut_offs_at_the_first_query():
    lengths = np.array([0.9, 0.9, np.inf, np.inf])
    probabilities = np.repeat([[0.1], [0.2], [0.8], [0.9]], 4, axis=1)
    policy = Tradeoff(probabilities, lengths, 1.3).within_latency(0.1)
    assert policy.firing_delay(probabilities).tolist() == [1.3, 1.3, 0.1, 0.1]
