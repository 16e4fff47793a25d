"""What the prosody encoder reads and what it learns to predict, from 50 ms windows every 20 ms, not centred."""

from functools import cache

import numpy as np
import parselmouth
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from turnprobe.extract.cache.layout import FBANK_BINS
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing

TIMING = Timing(frame_rate=50, offset_ms=25)

_WINDOW, _HOP, _FFT_SIZE = 800, 320, 1024
_POWER_FLOOR = 1e-8
_PITCH_RATE, _LOWEST_HZ, _HIGHEST_HZ = 4000, 50, 500
_QUIET_PERCENT = 20
# With a floor this low, Praat's usual costs put one frame in twenty-five an octave out.
_COSTS = {"octave_cost": 0.055, "voicing_threshold": 0.5}
_LARGEST_STEP = np.log(2) / 2  # No voice leaps half an octave in a frame; the tracker does, when it errs.


def log_mel(samples: Floats) -> Floats:
    """Return (frames, 80) for 16 kHz samples."""
    return _log_mel(_power(samples))


def mel_and_targets(samples: Floats) -> Floats:
    """Return (frames, 80 + 5): `log_mel`, then PROSODY_TARGETS with NaN where one is undefined."""
    power = _power(samples)
    mel, log_energy = _log_mel(power), np.log(power.sum(axis=1) + _POWER_FLOOR)
    f0_hz = _pitch(samples, len(power))
    voiced = (f0_hz >= _LOWEST_HZ) & (f0_hz <= _HIGHEST_HZ) & (log_energy > np.percentile(log_energy, _QUIET_PERCENT))
    log_f0 = np.log(np.where(voiced, f0_hz, np.nan))
    bins = np.arange(FBANK_BINS) - (FBANK_BINS - 1) / 2
    steps = np.diff(log_f0, prepend=np.nan)
    targets = (
        log_f0,
        voiced,
        np.where(np.abs(steps) < _LARGEST_STEP, steps, np.nan),
        log_energy,
        mel @ bins / (bins @ bins),
    )
    return np.column_stack([mel, *targets]).astype(np.float32)


def _power(samples: Floats) -> Floats:
    frames = sliding_window_view(np.pad(samples, (0, max(_WINDOW - len(samples), 0))), _WINDOW)[::_HOP]
    return np.abs(fft.rfft(frames * signal.get_window("hann", _WINDOW).astype(np.float32), _FFT_SIZE)) ** 2


def _log_mel(power: Floats) -> Floats:
    return np.log(power @ _mel_filters() + _POWER_FLOOR)


@cache
def _mel_filters() -> Floats:
    from librosa.filters import mel

    return mel(sr=SAMPLE_RATE, n_fft=_FFT_SIZE, n_mels=FBANK_BINS).T


def _pitch(samples: Floats, count: int) -> Floats:
    """Return Praat's pitch at each frame's centre, and 0 where it hears no period."""
    margin = _PITCH_RATE // 10  # Praat refuses a sound shorter than its window.
    narrow = np.pad(signal.resample_poly(samples.astype(np.float64), _PITCH_RATE, SAMPLE_RATE), margin)
    pitch = parselmouth.Sound(narrow, _PITCH_RATE, start_time=-margin / _PITCH_RATE).to_pitch_ac(
        time_step=0.01, pitch_floor=_LOWEST_HZ, pitch_ceiling=_HIGHEST_HZ, **_COSTS
    )
    nearest = np.round((TIMING.centres(count) - pitch.x1) / pitch.dx).astype(int)
    return pitch.selected_array["frequency"][nearest]
