"""The pitch family, in semitones from 100 Hz. Window statistics use steadily voiced rows only."""

import numpy as np

from turnprobe.extract.frames import Floats
from turnprobe.extract.prosody.analysis import Analysis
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
# Semitones across a whole window. Three stray rows can give any slope, and would set the feature's scale.
_WIDEST_SWEEP = 15.0


def pitch_features(analysis: Analysis) -> dict[str, Floats]:
    voiced, semitones = analysis.steady, analysis.semitones
    slope, slope_300ms, slope_500ms = (
        window_slope(semitones, voiced, seconds).clip(-_WIDEST_SWEEP / seconds, _WIDEST_SWEEP / seconds)
        for seconds in (0.15, 0.3, 0.5)
    )
    mean, has_mean = window_mean(semitones, voiced, 0.3)
    mean_square, _ = window_mean(semitones**2, voiced, 0.3)
    run_just_ended = delayed(voiced) & ~voiced
    later_run_begins = onsets(voiced) & (np.cumsum(run_just_ended) > 0)
    return {
        "f0_norm": held(semitones - running_mean(semitones, voiced), voiced),
        "f0_delta": change(semitones) * voiced,
        "f0_range": window_range(semitones, voiced, 0.3),
        "f0_range_1s": window_range(semitones, voiced, 1.0),
        "f0_slope": slope,
        "f0_slope_signed_500ms": slope_500ms,
        "f0_slope_300ms_abs": np.abs(slope_300ms),
        "f0_mean_local": held(mean, has_mean),
        "f0_std_local": np.sqrt(np.maximum(mean_square - mean**2, 0)),
        "pitch_contour_type": np.sign(slope_300ms) * (np.abs(slope_300ms) > _LEVEL_SLOPE),
        "pitch_acceleration": slope - delayed(slope, rows_in(0.05)),
        "f0_slope_at_voicing_offset": held(delayed(slope), run_just_ended),
        "pitch_reset": held(change(held(semitones, voiced)), later_run_begins),
    }
