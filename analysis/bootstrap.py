"""Speaker bootstraps. Row 0 of every set of draws is the sample itself."""

from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import special

from turnprobe.analysis.metrics import Scorer, quotient
from turnprobe.extract.frames import Floats, Ints, Labels, rng_for

DRAWS = 1000


class SpeakerBootstrap:
    """Resamples the speakers of some frames, with the same draws for every detector that is scored on them."""

    def __init__(self, speakers: Ints, seed: int, widened: bool) -> None:
        """`speakers` has a value for each frame. `widened` allows for few speakers, as the strict protocol does."""
        present, self.speakers = np.unique(speakers, return_inverse=True)
        self.size, self.seed, self.widened = len(present), seed, widened
        self.tail = tail_share(max(self.size, 2), widened)

    @cached_property
    def draws(self) -> Floats:
        return speaker_draws(self.size, rng_for(self.seed, "draws"))

    def scorer(self, labels: Labels) -> Scorer:
        return Scorer(labels, self.speakers, self.draws)

    def mean(self, values: np.ndarray, frames: np.ndarray) -> Floats:
        """Return each draw's mean of `values`, which belong to these of its frames."""
        sums, counts = (np.bincount(self.speakers[frames], weights, self.size) for weights in (values, None))
        return quotient(self.draws @ sums, self.draws @ counts)

    def interval(self, draws: Floats) -> dict[str, float]:
        return interval(draws, self.tail)


def speaker_draws(speakers: int, rng: Generator) -> Floats:
    """Return (1 + DRAWS, speakers): how often each draw takes each speaker."""
    return np.vstack([np.ones(speakers), rng.multinomial(speakers, np.full(speakers, 1 / speakers), DRAWS)])


def tail_share(speakers: int, widened: bool) -> float:
    """Return the share of draws beyond each end of a 95% interval. Few speakers need wider tails than 2.5%."""
    if not widened:
        return 0.025
    return float(special.ndtr(-np.sqrt(speakers / (speakers - 1)) * special.stdtrit(speakers - 1, 0.975)))


def interval(draws: Floats, tail: float) -> dict[str, float]:
    """Return the value and its interval, as the columns of a result table."""
    defined = draws[1:][np.isfinite(draws[1:])]
    low, high = np.quantile(defined, [tail, 1 - tail]) if len(defined) else (np.nan, np.nan)
    return {"value": float(draws[0]), "low": float(low), "high": float(high)}


def leave_one_out(speakers: int) -> Floats:
    """Return (speakers, speakers) of weights, each row without one speaker."""
    return 1 - np.eye(speakers)


def two_sided_p(value: float, left_out: Floats, extra_variance: float) -> float:
    """Test a gain against 0 by Student's t, with the jackknife's variance over speakers."""
    speakers = len(left_out)
    variance = (speakers - 1) * np.nanvar(left_out) + extra_variance
    return float(2 * special.stdtr(speakers - 1, -abs(value) / np.sqrt(variance))) if variance > 0 else 1.0
