"""The endpointer's rule, which scoring and live detection share, and the choice of its settings."""

from dataclasses import dataclass

import numpy as np

from turnprobe.extract.frames import Floats

DELAYS = np.array([0.1, 0.25, 0.45, 0.75])  # seconds into a pause at which the detector is asked
LONGEST_TIMEOUT = 1.3

_THRESHOLDS = 100
_TIMEOUT_STEP = 0.01
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Policy:
    threshold: float  # a probability; at 1 the detector never fires, which leaves a plain timer
    timeout: float

    def firing_delay(self, probabilities: Floats) -> Floats:
        """Return when it fires in a pause that lasts. `probabilities` is (…, DELAYS), NaN if not asked."""
        return np.where(probabilities > self.threshold, DELAYS, np.inf).min(axis=-1).clip(max=self.timeout)


def cuts_off(firing_delays: Floats, pause_lengths: Floats) -> np.ndarray:
    return firing_delays < pause_lengths - _ROUNDING


def with_delay(states: Floats, delay_numbers: np.ndarray) -> Floats:
    """Tell the detector which query this is."""
    return np.hstack([states, np.eye(len(DELAYS))[delay_numbers]], dtype=np.float32)


class Tradeoff:
    """Every policy's mean latency and share of false cut-offs on some pauses, whose final ones have infinite length."""

    def __init__(self, probabilities: Floats, lengths: Floats, longest_timeout: float) -> None:
        asked, final = probabilities[np.isfinite(probabilities)], np.isinf(lengths)
        levels = np.quantile(asked, np.linspace(1, 0, _THRESHOLDS), method="lower") if asked.size else asked
        timeouts = np.arange(round(longest_timeout / _TIMEOUT_STEP), round(DELAYS[0] / _TIMEOUT_STEP) - 1, -1)
        timeouts = (timeouts * _TIMEOUT_STEP).round(2)
        # The most cautious come first, and so win a tie.
        self._policies = [Policy(float(level), float(timeout)) for level in (1.0, *levels) for timeout in timeouts]
        by_level = (Policy(level, np.inf).firing_delay(probabilities) for level in (1.0, *levels))
        scores = [
            (delays[:, final].mean(axis=1), cuts_off(delays[:, ~final], lengths[~final]).mean(axis=1))
            for delays in (np.minimum(unlimited, timeouts[:, None]) for unlimited in by_level)
        ]
        self._latency, self._cutoffs = np.hstack(scores)

    def within_latency(self, seconds: float) -> Policy:
        return self._policies[np.where(self._latency <= seconds + _ROUNDING, self._cutoffs, np.inf).argmin()]

    def within_cutoffs(self, share: float) -> Policy | None:
        allowed = self._cutoffs <= share
        return self._policies[np.where(allowed, self._latency, np.inf).argmin()] if allowed.any() else None

    def mean_cutoffs(self, budgets: Floats) -> float:
        """Sum up the whole curve, to compare systems."""
        return float(np.mean([self._cutoffs[self._latency <= budget + _ROUNDING].min() for budget in budgets]))
