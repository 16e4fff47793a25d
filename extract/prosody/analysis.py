"""The one STFT and the one pitch pass that all five families share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import parselmouth
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from turnprobe.extract.frames import Bools, Floats
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.extract.prosody.windows import (
    ROW_RATE,
    change,
    delayed,
    latest,
    rows_in,
    window_max,
    window_mean,
    window_min,
)

# 0 to 4 kHz, so that telephone and wideband audio are comparable.
RATE = 8000
FFT_SIZE = 256
FREQUENCIES = fft.rfftfreq(FFT_SIZE, 1 / RATE)
POWER_FLOOR = 1e-10
REFERENCE_HZ = 100.0

_HOP = RATE // ROW_RATE
_WINDOW = signal.get_window("hann", 200).astype(np.float32)
_PITCH_RATE = 4000
_VOICED_BAND_HZ = 1000
_SILENT_DB = -70.0
_SPEECH_ABOVE_NOISE_DB = 12.0
_SPEECH_BELOW_PEAK_DB = 35.0
_HANGOVER_SECONDS = 0.05
_LARGEST_STEP_SEMITONES = 3.0


@dataclass(frozen=True)
class Analysis:
    """A row every 10 ms, the first centred at 5 ms."""

    waveform: Floats  # (rows, 200): 25 ms around each centre
    magnitude: Floats  # (rows, 129)
    level_db: Floats
    low_level_db: Floats  # below 1 kHz, where vowels are loud and fricatives are not
    f0_hz: Floats  # 0 where unvoiced
    strength: Floats  # the autocorrelation peak
    active: Bools  # voiced, or well above the noise

    @cached_property
    def voiced(self) -> Bools:
        return self.f0_hz > 0

    @cached_property
    def semitones(self) -> Floats:
        return 12 * np.log2(np.where(self.voiced, self.f0_hz, REFERENCE_HZ) / REFERENCE_HZ)

    @cached_property
    def steady(self) -> Bools:
        """Voiced rows that continue the one before. No voice leaps faster; the tracker does, when it errs."""
        return self.voiced & delayed(self.voiced) & (np.abs(change(self.semitones)) < _LARGEST_STEP_SEMITONES)

    @cached_property
    def speech(self) -> Bools:
        last_active = latest(self.active)
        return (last_active >= 0) & (np.arange(len(last_active)) - last_active <= rows_in(_HANGOVER_SECONDS))


def analyse(samples: Floats, rate: int, pitch: PitchRange) -> Analysis:
    rows = max((2 * len(samples) * ROW_RATE + rate) // (2 * rate), 1)
    # A short FIR filter: FFT resamplers spread each sample over the whole block.
    narrow = signal.resample_poly(samples.astype(np.float64), RATE, rate)
    padded = np.pad(narrow.astype(np.float32), ((len(_WINDOW) - _HOP) // 2, len(_WINDOW)))
    waveform = sliding_window_view(padded, len(_WINDOW))[::_HOP][:rows]
    waveform = waveform - waveform.mean(axis=1, keepdims=True)
    magnitude = np.abs(fft.rfft(waveform * _WINDOW, FFT_SIZE))
    power = magnitude**2 * (2 / FFT_SIZE / np.sum(_WINDOW**2))
    level_db = decibels(power.sum(axis=1, dtype=np.float64))
    low_level_db = decibels(power[:, FREQUENCIES < _VOICED_BAND_HZ].sum(axis=1, dtype=np.float64))

    f0_hz, strength = _choose_candidates(*_praat_candidates(narrow, rows, pitch), level_db)
    voiced = _is_voiced(strength, level_db, low_level_db)
    return Analysis(waveform, magnitude, level_db, low_level_db, f0_hz * voiced, strength, voiced | _is_loud(level_db))


def decibels(power: Floats) -> Floats:
    return 10 * np.log10(np.maximum(power, POWER_FLOOR))


def _praat_candidates(narrow: Floats, rows: int, pitch: PitchRange) -> tuple[Floats, Floats]:
    """Return Praat's pitch candidates and their strengths, both (rows, candidates); strength 0 marks none."""
    hop = _PITCH_RATE // ROW_RATE
    window = round(3 * _PITCH_RATE / pitch.pitch_floor)
    # Praat centres its grid in the sound. Half a spare hop pins it to ours, whatever the length.
    margin = (window - hop) // 2 + hop // 4
    sound = np.zeros(rows * hop + 2 * margin)
    halved = signal.resample_poly(narrow, _PITCH_RATE, RATE)[: len(sound) - margin]
    sound[margin : margin + len(halved)] = halved
    # The zero costs switch off everything that looks at the whole file.
    candidates = (
        parselmouth.Sound(sound, _PITCH_RATE)
        .to_pitch_ac(
            time_step=1 / ROW_RATE,
            pitch_floor=pitch.pitch_floor,
            pitch_ceiling=pitch.pitch_ceiling,
            max_number_of_candidates=8,
            voicing_threshold=0.5,
            silence_threshold=0,
            octave_jump_cost=0,
            voiced_unvoiced_cost=0,
        )
        .to_array()
        .T
    )
    frequency = candidates["frequency"]
    in_range = (frequency >= pitch.pitch_floor) & (frequency <= pitch.pitch_ceiling)
    return np.where(in_range, frequency, REFERENCE_HZ), np.where(in_range, candidates["strength"], 0.0)


def _choose_candidates(frequency: Floats, strength: Floats, level_db: Floats) -> tuple[Floats, Floats]:
    """Take each row's strongest candidate, leaning toward the pitch of the last half second."""
    rows = np.arange(len(frequency))
    octaves = np.log2(frequency / REFERENCE_HZ)
    merit = np.where(strength > 0, strength + 0.02 * octaves, -np.inf)
    best = merit.argmax(axis=1)
    sure = (strength[rows, best] > 0.75) & (level_db > window_max(level_db, 5.0) - 26)
    recent, known = window_mean(octaves[rows, best], sure, 0.5)
    jump = np.maximum(np.abs(octaves - recent[:, None]) - 0.3, 0) * known[:, None]
    best = (merit - 0.25 * jump).argmax(axis=1)
    return frequency[rows, best], strength[rows, best] * (level_db > _SILENT_DB)


def _is_voiced(strength: Floats, level_db: Floats, low_level_db: Floats) -> Bools:
    """Weigh periodicity against faintness and hiss. The weights were fitted to laryngograph labels."""
    recent_peak = window_max(np.where(strength > 0.6, low_level_db, _SILENT_DB), 5.0)
    faintness = np.maximum(recent_peak - 15 - low_level_db, 0)
    hiss = level_db - low_level_db
    return (strength > 0.3) & (strength + 0.6 * delayed(strength) - 0.033 * faintness - 0.025 * hiss > 0.865)


def _is_loud(level_db: Floats) -> Bools:
    noise_floor = np.maximum(window_min(level_db, 3.0), _SILENT_DB)
    return level_db > np.maximum(
        noise_floor + _SPEECH_ABOVE_NOISE_DB, window_max(level_db, 3.0) - _SPEECH_BELOW_PEAK_DB
    )
