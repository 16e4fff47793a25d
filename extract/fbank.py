"""Kaldi's 80 log-mel bins: no dither, `snip_edges` off, 20 to 7,600 Hz."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from turnprobe.extract.cache.layout import FBANK_BINS
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing

TIMING = Timing(frame_rate=100, offset_ms=5)
WINDOW_MS = 25

_WINDOW, _HOP, _FFT_SIZE = WINDOW_MS * SAMPLE_RATE // 1000, 160, 512
_LOW_HZ, _HIGH_HZ = 20.0, 7600.0
_PREEMPHASIS = 0.97
_POVEY_WINDOW = (np.hanning(_WINDOW) ** 0.85).astype(np.float32)


def fbank(samples: Floats) -> Floats:
    """Return (rows, 80) at 100 Hz for 16 kHz samples in [-1, 1], the scale that lhotse and icefall use."""
    rows = (len(samples) + _HOP // 2) // _HOP
    mirrored = np.pad(samples, ((_WINDOW - _HOP) // 2, _WINDOW), mode="symmetric")
    frames = sliding_window_view(mirrored, _WINDOW)[::_HOP][:rows]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames[:, 1:] -= _PREEMPHASIS * frames[:, :-1]
    power = np.abs(np.fft.rfft(frames * _POVEY_WINDOW, _FFT_SIZE)) ** 2
    return np.log(np.maximum(power @ _mel_filters(), np.finfo(np.float32).eps))


@cache
def _mel_filters() -> Floats:
    """Kaldi's triangles are straight on the mel axis, where librosa's are straight in Hz."""
    mels = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    edges, step = np.linspace(np.log1p(_LOW_HZ / 700), np.log1p(_HIGH_HZ / 700), FBANK_BINS + 2, retstep=True)
    return np.maximum(1 - np.abs(mels[:, None] - edges[1:-1]) / step, 0).astype(np.float32)
