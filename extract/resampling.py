"""Changing the sample rate, and how far that reads ahead."""

from collections.abc import Iterable

import numpy as np
import soxr

from turnprobe.extract.frames import SAMPLE_RATE, Floats

# soxr's filter is symmetric. This many samples of the lower rate from its centre, it is under a millionth of its peak.
_FILTER_REACH = 100


def at_model_rate(samples: Floats, rate: int, model_rate: int = SAMPLE_RATE) -> Floats:
    """Resample one channel, by default to the 16 kHz that the VAD and most encoders expect."""
    return np.ascontiguousarray(samples) if rate == model_rate else soxr.resample(samples, rate, model_rate)


def resampling_reach_ms(rates: Iterable[int], model_rate: int) -> float:
    """Return how far ahead `at_model_rate` reads, at worst, in audio of these rates."""
    return max((1000 * _FILTER_REACH / min(rate, model_rate) for rate in rates if rate != model_rate), default=0.0)
