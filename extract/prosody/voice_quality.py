"""The voice quality family."""

import numpy as np

from turnprobe.extract.frames import Floats
from turnprobe.extract.prosody.analysis import Analysis
from turnprobe.extract.prosody.windows import change, onsets, ratio, window_mean, window_sum

_HNR_LIMITS_DB = (-10, 40)


def voice_quality_features(analysis: Analysis) -> dict[str, Floats]:
    voiced = analysis.voiced
    strength = analysis.strength.clip(1e-6, 1 - 1e-6)
    period = ratio(np.ones(len(voiced)), analysis.f0_hz, voiced)
    mean_change, enough = window_mean(np.abs(change(period)), analysis.steady, 0.1)
    mean_period, _ = window_mean(period, voiced, 0.1)
    return {
        "voicing_strength": analysis.strength,
        "voicing_onset_rate_1s": window_sum(onsets(voiced), 1.0),
        "hnr_ratio": (10 * np.log10(strength / (1 - strength))).clip(*_HNR_LIMITS_DB),
        "jitter": ratio(mean_change, mean_period, enough),
    }
