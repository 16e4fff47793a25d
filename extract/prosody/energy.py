"""The energy family, in dB."""

import numpy as np

from turnprobe.extract.frames import Floats
from turnprobe.extract.prosody.analysis import Analysis
from turnprobe.extract.prosody.windows import change, running_mean, window_max, window_slope


def energy_features(analysis: Analysis) -> dict[str, Floats]:
    level = analysis.level_db
    return {
        "rms_energy_norm": level - running_mean(level, analysis.speech, before_first=level),
        "energy_delta": change(level),
        "energy_slope": window_slope(level, np.ones(len(level), dtype=bool), 0.2),
        "energy_drop": window_max(level, 0.5) - level,
    }
