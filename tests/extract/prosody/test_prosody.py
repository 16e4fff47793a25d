import librosa
import numpy as np
import pandas as pd
import pytest
import soundfile
from pytest import approx

from turnprobe import pipelines
from turnprobe.extract.prosody.bank import TIMING, prosody_bank
from turnprobe.extract.prosody.names import COLUMNS, FEATURES

RATE = 8000


def times(seconds):
    return np.arange(round(seconds * RATE)) / RATE


def voice(seconds, semitones=lambda t: 12 + 0 * t, decibels=lambda t: 0 * t):
    """A buzz of five harmonics, whose pitch is in semitones from 100 Hz."""
    t = times(seconds)
    phase = 2 * np.pi * np.cumsum(100 * 2 ** (semitones(t) / 12)) / RATE
    return 0.1 * 10 ** (decibels(t) / 20) * sum(np.sin(k * phase) / k for k in range(1, 6))


def hush(seconds):
    return np.random.default_rng(1).normal(0, 1e-4, round(seconds * RATE))


def noise(seconds):
    return np.random.default_rng(2).normal(0, 0.1, round(seconds * RATE))


def sine(hertz, seconds=1.0):
    return 0.1 * np.sin(2 * np.pi * hertz * times(seconds) + 0.1)


def joined(*pieces):
    return np.concatenate(pieces)


def table(samples):
    return pd.DataFrame(prosody_bank(samples, RATE).features, columns=FEATURES)


def with_harmonicity(decibels):
    """Noise inside the band that the pitch pass hears."""
    spectrum = np.fft.rfft(noise(2))
    spectrum[len(spectrum) * 2 // 5 :] = 0
    hiss, buzz = np.fft.irfft(spectrum), voice(2)
    return buzz + hiss * buzz.std() / hiss.std() * 10 ** (-decibels / 20)


def tilted(per_khz):
    spectrum = np.fft.rfft(noise(2))
    return np.fft.irfft(spectrum * 10 ** (per_khz * np.linspace(0, 4, len(spectrum)) / 20))


FALL = voice(2, lambda t: 18 - 6 * t)
CURVE = voice(1, lambda t: 6 + 10 * t**2)
TWO_RUNS = joined(voice(0.6, lambda t: 12 - 10 * t), hush(0.3), voice(0.6, lambda t: 11 + 0 * t))
FADE = voice(2, decibels=lambda t: -10 * t)
STEP_DOWN = voice(2, decibels=lambda t: -10.0 * (t > 1))
SYLLABLES = voice(4, decibels=lambda t: -6 - 6 * np.cos(2 * np.pi * 4 * t))
PULSES = joined(*[joined(voice(0.12), hush(0.08))] * 12)
# speech |-----|    |--------|        |-----|
#        0.3   0.8  1.2      2.0      2.8   3.3
PAUSES = joined(hush(0.3), voice(0.5), hush(0.4), voice(0.8), hush(0.8), voice(0.5))

# feature: (signal, time or span to average over, answer, tolerance)
KNOWN = {
    "f0_norm": (FALL, 1.5, -4.5, 0.15),
    "f0_delta": (FALL, (0.5, 1.5), -0.06, 0.005),
    "f0_range": (FALL, 1.5, 6 * 0.3, 0.1),
    "f0_range_1s": (FALL, 1.5, 6, 0.1),
    "f0_slope": (FALL, 1.5, -6, 0.2),
    "f0_slope_signed_500ms": (CURVE, 0.9, 20 * 0.65, 0.4),
    "f0_slope_300ms_abs": (FALL, 1.5, 6, 0.1),
    "f0_mean_local": (FALL, 1.5, 18 - 6 * 1.35, 0.1),
    "f0_std_local": (FALL, 1.5, 1.8 / np.sqrt(12), 0.02),
    "pitch_contour_type": (FALL, 1.5, -1, 0),
    "pitch_acceleration": (CURVE, (0.4, 0.9), 20 * 0.05, 0.05),
    "f0_slope_at_voicing_offset": (TWO_RUNS, 1.3, -10, 1.5),
    "pitch_reset": (TWO_RUNS, 1.3, 11 - 6, 0.4),
    "rms_energy_norm": (STEP_DOWN, 1.5, -10 + 10 / 3, 0.3),
    "energy_delta": (FADE, (0.5, 1.5), -0.1, 0.005),
    "energy_slope": (FADE, 1.5, -10, 0.3),
    "energy_drop": (FADE, 1.5, 5, 0.2),
    "speech_flag": (PAUSES, (1.25, 2.0), 1, 0),
    "speaking_rate_local": (SYLLABLES, (1.5, 3.5), 4, 0.05),
    "syllable_rate": (SYLLABLES, (3.2, 3.9), 4, 0.05),
    "speech_burst_duration": (PAUSES, 2.5, 0.8, 0.04),
    "silence_duration": (PAUSES, 2.6, 0.6, 0.03),
    "silence_duration_norm": (PAUSES, 2.6, 0.6 / 0.4, 0.1),
    "pause_after_speech": (PAUSES, 1.8, 0.4, 0.04),
    "time_since_last_pause": (PAUSES, 1.9, 0.7, 0.03),
    "voicing_strength": (with_harmonicity(6), (0.5, 1.5), 0.8, 0.04),
    "voicing_onset_rate_1s": (PULSES, (1.2, 2.3), 5, 0),
    "hnr_ratio": (with_harmonicity(15), (0.5, 1.5), 15, 1.5),
    "jitter": (voice(1, lambda t: 18 - 12 * t), (0.3, 0.9), 2 ** (0.12 / 12) - 1, 3e-4),
    "spectral_tilt": (tilted(-6), (0.2, 1.8), -6, 0.3),
    "spectral_rolloff": (noise(2), (0.2, 1.8), 0.85 * 4000, 40),
    "spectral_bandwidth": (sine(1000) + sine(3000), (0.2, 0.8), 1000, 10),
    "spectral_flatness": (noise(2), (0.2, 1.8), np.exp(-np.euler_gamma), 0.02),
    "zero_crossing_rate": (sine(440), (0.2, 0.8), 2 * 440 / RATE, 0.002),
}
CHECKED_AGAINST_LIBROSA = [name for name in FEATURES if name.startswith(("spectral_contrast", "mfcc_delta"))]


def test_every_feature_has_a_known_answer():
    assert sorted([*KNOWN, *CHECKED_AGAINST_LIBROSA]) == sorted(FEATURES)
    assert (len(FEATURES), len(COLUMNS)) == (41, 82)


@pytest.mark.parametrize("feature", KNOWN)
def test_known_answer(feature):
    samples, when, answer, tolerance = KNOWN[feature]
    first, last = when if isinstance(when, tuple) else (when, when + 0.01)
    assert table(samples)[feature][round(100 * first) : round(100 * last)].mean() == approx(answer, abs=tolerance)


def gliding_voice_in_noise():
    samples = noise(1) * np.linspace(0.2, 1, RATE) + voice(1, lambda t: 20 * t)
    frames = librosa.util.frame(np.pad(samples, (60, 200)), frame_length=200, hop_length=80)[:, :100]
    window = librosa.filters.get_window("hann", 200)[:, None]
    return samples, np.abs(np.fft.rfft((frames - frames.mean(axis=0)) * window, 256, axis=0))


@pytest.mark.slow
@pytest.mark.parametrize("feature", ["spectral_rolloff", "spectral_bandwidth", "spectral_flatness"])
def test_the_spectrums_shape_agrees_with_librosa(feature):
    samples, magnitude = gliding_voice_in_noise()
    options = {} if feature == "spectral_flatness" else {"sr": RATE}
    expected = getattr(librosa.feature, feature)(S=magnitude, **options)[0]
    np.testing.assert_allclose(table(samples)[feature], expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("feature", CHECKED_AGAINST_LIBROSA)
def test_agrees_with_librosa(feature):
    samples, magnitude = gliding_voice_in_noise()
    if feature.startswith("mfcc"):
        mel = librosa.feature.melspectrogram(S=magnitude**2, sr=RATE, n_mels=26)
        cepstra = librosa.feature.mfcc(S=librosa.power_to_db(mel, top_db=None))
        expected = np.diff(cepstra, prepend=cepstra[:, :1])
    else:
        expected = librosa.feature.spectral_contrast(S=magnitude, sr=RATE, fmin=400, n_bands=3)
    np.testing.assert_allclose(table(samples)[feature], expected[int(feature[-1])], atol=0.01)


def test_flags_and_contours_take_their_other_values():
    assert table(PAUSES)["speech_flag"][[10, 100, 240]].tolist() == [0, 0, 0]
    assert table(CURVE)["pitch_contour_type"][[20, 90]].tolist() == [0, 1]
    assert table(voice(1))["jitter"][50] < 1e-4
    assert table(voice(3))["speaking_rate_local"][150:].max() == 0


@pytest.mark.parametrize("hertz", [65, 100, 220, 480])
def test_pitch_across_its_range(hertz):
    f0 = prosody_bank(voice(1, lambda t: 12 * np.log2(hertz / 100) + 0 * t), RATE).f0_hz
    np.testing.assert_allclose(f0[10:90], hertz, rtol=0.005)


def test_noise_is_unvoiced():
    assert not prosody_bank(noise(2), RATE).f0_hz.any()


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_no_row_changes_when_later_audio_is_cut_off(calls, rate):
    samples = soundfile.read(calls / "call00.flac", frames=12 * 16_000, dtype="float32")[0].sum(axis=1)
    samples = librosa.resample(samples, orig_sr=16_000, target_sr=rate)
    whole = prosody_bank(samples, rate)
    for length in np.random.default_rng(0).integers(rate // 10, len(samples), 12):
        part = prosody_bank(samples[:length], rate)
        settled = TIMING.centres(len(part.f0_hz)) <= length / rate - 0.04
        np.testing.assert_array_equal(part.features[settled], whole.features[: settled.sum()])
        np.testing.assert_array_equal(part.f0_hz[settled], whole.f0_hz[: settled.sum()])


@pytest.mark.parametrize(
    "samples",
    [np.zeros(RATE), np.ones(RATE), np.sign(sine(200)), voice(0.01), np.ones(1), 3e4 * noise(1), 1e-30 * noise(1)],
    ids=["silence", "constant", "clipped", "10 ms", "one sample", "integer scale", "faint"],
)
def test_every_value_is_finite(samples):
    features = prosody_bank(samples.astype(np.float32), RATE).features
    assert len(features) >= 1
    assert np.isfinite(features).all()


@pytest.mark.slow
def test_the_command_writes_100_rows_a_second(tmp_path, turnprobe):
    soundfile.write(tmp_path / "two.wav", np.column_stack([voice(1.5), hush(1.5)]), RATE)
    assert turnprobe("prosody", tmp_path / "two.wav", "-o", tmp_path / "out.csv").returncode == 0
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written.columns) == ["time", "f0_hz", *FEATURES]
    assert len(written) == 150
    assert written["f0_hz"][75] == approx(200, abs=1)
    assert not pipelines.prosody(tmp_path / "two.wav", channel=1)["f0_hz"].any()
