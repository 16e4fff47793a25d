import numpy as np
from pytest import approx

from tests.support.corpora import RATE
from turnprobe.extract.prosody.targets import mel_and_targets


def test_prosody_targets_of_a_known_sound():
    time = np.arange(RATE) / RATE
    glide = sum(np.sin(2 * np.pi * n * 150 * (2**time - 1) / np.log(2)) / n for n in range(1, 6))
    sound = np.concatenate([np.zeros(RATE // 2), glide]).astype(np.float32) / 10
    table = mel_and_targets(sound)
    log_f0, voicing, step, energy, tilt = table[:, 80:].T
    assert len(table) == (len(sound) - 800) // 320 + 1
    assert not voicing[:20].any()
    assert np.isnan(table[:20, [80, 82]]).all()
    assert log_f0[30:70] == approx(np.log(150 * 2 ** (0.025 + 0.02 * np.arange(30, 70) - 0.5)), abs=0.01)
    assert step[30:70].mean() == approx(np.log(2) / 50, rel=0.05)
    assert mel_and_targets(2 * sound)[30:70, 83] - energy[30:70] == approx(np.log(4), abs=1e-3)
    assert tilt[40] == approx(np.polyfit(range(80), table[40, :80], 1)[0], abs=1e-5)
