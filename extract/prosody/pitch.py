"""The pitch family, in semitones from 100 Hz. Window statistics use voiced rows only."""

import numpy as np

from turnprobe.extract.frames import Floats
from turnprobe.extract.prosody.analysis import REFERENCE_HZ, Analysis
from turnprobe.extract.prosody.windows import (
    change,
    delayed,
    held,
    onsets,
    rows_in,
    running_mean,
    window_mean,
    window_range,
    window_slope,
)

_LEVEL_SLOPE = 4.0


def pitch_features(analysis: Analysis) -> dict[str, Floats]:
    voiced = analysis.voiced
    semitones = 12 * np.log2(np.where(voiced, analysis.f0_hz, REFERENCE_HZ) / REFERENCE_HZ)
    slope = window_slope(semitones, voiced, 0.15)
    slope_300ms = window_slope(semitones, voiced, 0.3)
    mean, has_mean = window_mean(semitones, voiced, 0.3)
    mean_square, _ = window_mean(semitones**2, voiced, 0.3)
    run_just_ended = delayed(voiced) & ~voiced
    later_run_begins = onsets(voiced) & (np.cumsum(run_just_ended) > 0)
    return {
        "f0_norm": held(semitones - running_mean(semitones, voiced), voiced),
        "f0_delta": change(semitones) * (voiced & delayed(voiced)),
        "f0_range": window_range(semitones, voiced, 0.3),
        "f0_range_1s": window_range(semitones, voiced, 1.0),
        "f0_slope": slope,
        "f0_slope_signed_500ms": window_slope(semitones, voiced, 0.5),
        "f0_slope_300ms_abs": np.abs(slope_300ms),
        "f0_mean_local": held(mean, has_mean),
        "f0_std_local": np.sqrt(np.maximum(mean_square - mean**2, 0)),
        "pitch_contour_type": np.sign(slope_300ms) * (np.abs(slope_300ms) > _LEVEL_SLOPE),
        "pitch_acceleration": slope - delayed(slope, rows_in(0.05)),
        "f0_slope_at_voicing_offset": held(delayed(slope), run_just_ended),
        "pitch_reset": held(change(held(semitones, voiced)), later_run_begins),
    }
