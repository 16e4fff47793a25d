"""The spectral family, over 0 to 4 kHz.

The definitions are librosa's. Importing `librosa.feature` for them would compile unrelated kernels for 20 s.
"""

from functools import cache

import librosa
import numpy as np
from scipy import fft

from turnprobe.extract.frames import Floats
from turnprobe.extract.prosody.analysis import FFT_SIZE, FREQUENCIES, POWER_FLOOR, RATE, Analysis, decibels
from turnprobe.extract.prosody.windows import change

CONTRAST_EDGES_HZ = (0, 400, 800, 1600)
MEL_BANDS = 26
ROLLOFF_SHARE = 0.85

_CENTRED_KHZ = (FREQUENCIES - FREQUENCIES.mean()) / 1000
_SLOPE_WEIGHTS = _CENTRED_KHZ / np.sum(_CENTRED_KHZ**2)


def spectral_features(analysis: Analysis) -> dict[str, Floats]:
    magnitude = analysis.magnitude
    power = magnitude**2
    negative = analysis.waveform < 0
    # einsum, because a BLAS product rounds a row differently as the number of rows changes.
    mel_db = decibels(np.einsum("rf,mf->rm", power, _mel_filters()))
    mfcc_delta = change(fft.dct(mel_db.astype(np.float64), norm="ortho"))
    return {
        "spectral_tilt": np.einsum("rf,f->r", decibels(power), _SLOPE_WEIGHTS),
        "spectral_rolloff": _rolloff(magnitude),
        "spectral_bandwidth": _bandwidth(magnitude),
        "spectral_flatness": _flatness(np.maximum(power, POWER_FLOOR)),
        "zero_crossing_rate": np.count_nonzero(negative[:, 1:] != negative[:, :-1], axis=1) / negative.shape[1],
        **{f"spectral_contrast_{band}": values for band, values in enumerate(_contrasts(magnitude))},
        **{f"mfcc_delta_{order}": mfcc_delta[:, order] for order in (1, 2, 3)},
    }


def _rolloff(magnitude: Floats) -> Floats:
    below = magnitude.cumsum(axis=1)
    return FREQUENCIES[np.count_nonzero(below < ROLLOFF_SHARE * below[:, -1:], axis=1)]


def _bandwidth(magnitude: Floats) -> Floats:
    shares = magnitude / np.maximum(magnitude.sum(axis=1, keepdims=True, dtype=np.float64), POWER_FLOOR)
    centroid = np.einsum("rf,f->r", shares, FREQUENCIES)
    return np.sqrt(np.einsum("rf,rf->r", shares, (FREQUENCIES - centroid[:, None]) ** 2))


def _flatness(power: Floats) -> Floats:
    return np.exp(np.log(power).mean(axis=1)) / power.mean(axis=1)


def _contrasts(magnitude: Floats) -> list[Floats]:
    """librosa's spectral contrast, without its clipping against the loudest row of the whole file."""
    firsts = np.maximum(np.searchsorted(FREQUENCIES, CONTRAST_EDGES_HZ) - 1, 0)
    contrasts: list[Floats] = []
    for band in np.split(magnitude, firsts[1:], axis=1):
        ordered = np.sort(band, axis=1)
        extremes = max(round(0.02 * band.shape[1]), 1)
        contrasts.append(decibels(ordered[:, -extremes:].mean(axis=1)) - decibels(ordered[:, :extremes].mean(axis=1)))
    return contrasts


@cache
def _mel_filters() -> Floats:
    return librosa.filters.mel(sr=RATE, n_fft=FFT_SIZE, n_mels=MEL_BANDS)
