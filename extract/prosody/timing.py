"""The timing family, in seconds and syllables."""

import numpy as np

from turnprobe.extract.frames import Bools, Floats
from turnprobe.extract.prosody.analysis import Analysis
from turnprobe.extract.prosody.windows import (
    ROW_RATE,
    delayed,
    held,
    latest,
    onsets,
    ratio,
    rows_in,
    run_seconds,
    running_mean,
    window_max,
    window_mean,
    window_min,
    window_sum,
)

_FIRST_PAUSE_SECONDS = 0.3
_SHORTEST_PAUSE_SECONDS = 0.1  # a shorter gap is a stop consonant
_LONG_PAUSE_SECONDS = 0.2 - 0.02  # the analysis window overlaps a gap's edges
_SHORTEST_RATE_SECONDS = 0.2
_CONFIRMATION_SECONDS = 0.05
_PROMINENCE_DB = 2.0


def timing_features(analysis: Analysis) -> dict[str, Floats]:
    speech = analysis.speech
    nuclei = _syllable_nuclei(analysis)
    # The hangover delays the flag, and belongs to the silence once that is known to be one.
    silence = run_seconds(~analysis.active) * ~speech
    has_spoken = latest(speech) >= 0
    pause_ends = onsets(speech) & delayed(has_spoken) & (delayed(silence) >= _SHORTEST_PAUSE_SECONDS)
    silence_ends = onsets(speech) & (delayed(silence) >= _LONG_PAUSE_SECONDS)
    speech_seconds = window_sum(speech, 3.0) / ROW_RATE
    return {
        "speech_flag": speech.astype(float),
        "speaking_rate_local": window_sum(nuclei, 1.0),
        "syllable_rate": ratio(window_sum(nuclei, 3.0), speech_seconds, speech_seconds >= _SHORTEST_RATE_SECONDS),
        "speech_burst_duration": held(run_seconds(speech), analysis.active),
        "silence_duration": silence,
        "silence_duration_norm": silence / running_mean(delayed(silence), pause_ends, _FIRST_PAUSE_SECONDS),
        "pause_after_speech": held(silence, ~speech & has_spoken),
        "time_since_last_pause": (np.arange(len(speech)) - np.maximum(latest(silence_ends), 0)) / ROW_RATE,
    }


def _syllable_nuclei(analysis: Analysis) -> Bools:
    """Mark each voiced intensity peak 50 ms after it happens: only then is it known to be a peak."""
    level = analysis.low_level_db
    smooth, known = window_mean(level, np.ones(len(level), dtype=bool), 0.05)
    smooth = np.where(known, smooth, level)
    wait = rows_in(_CONFIRMATION_SECONDS)
    rising_to_a_high = smooth > delayed(window_max(smooth, 0.08), fill=np.inf)
    prominent = smooth >= window_min(smooth, 0.15) + _PROMINENCE_DB
    candidate = rising_to_a_high & prominent & (window_sum(analysis.voiced, 0.05) > 0)
    peaks = delayed(candidate, wait) & (delayed(smooth, wait) >= window_max(smooth, _CONFIRMATION_SECONDS))
    # Two peaks with no dip between them are ripples on one vowel.
    dips = smooth <= window_max(smooth, 0.15) - _PROMINENCE_DB
    previous_peak = delayed(latest(peaks), fill=-1)
    return peaks & ((previous_peak < 0) | (delayed(latest(dips), wait, fill=-1) > previous_peak - wait))
