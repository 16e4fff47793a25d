"""Encoders whose look-ahead is known, for `python:tests.support.planted_encoders:…`."""

import numpy as np


def level(samples):
    """dB in each 20 ms."""
    return 10 * np.log10(np.square(samples[: len(samples) // 320 * 320]).reshape(-1, 320).mean(axis=1) + 1e-7)


class Peeker:
    """The level now, and at several times up to `ahead` frames on. It may state a look-ahead, truly or not."""

    frame_rate = 50

    def __init__(self, ahead=10, states=None):
        self.ahead, self.lookahead_ms = ahead, states

    def __call__(self, samples):
        now = level(samples)
        later = np.pad(now, (0, self.ahead), mode="edge")
        steps = np.linspace(0, self.ahead, 6).astype(int)
        return {"now": now[:, None], "later": np.stack([later[step:][: len(now)] for step in steps], axis=1)}


def countdown(samples):
    """Only the seconds that are left of the file."""
    return np.arange(len(samples) // 320, 0, -1)[:, None] / 50


countdown.frame_rate = 50


def too_fast(samples):
    return np.zeros((len(samples) // 100, 2))


too_fast.frame_rate = 50


def mute(samples):
    return np.zeros((len(samples) // 320, 3))


mute.frame_rate = 50


def short_only(samples):
    """Passes the trial on 2 s that loading makes, and gives another width for a real cut."""
    return np.zeros((len(samples) // 320, 1 if len(samples) == 32_000 else 2))


short_only.frame_rate = 50


class Counter:
    """How many thousand samples it was given, in every frame."""

    frame_rate, lookahead_ms = 25, 40

    def __init__(self, rate):
        self.sample_rate = rate

    def __call__(self, samples):
        return np.full((len(samples) * 25 // self.sample_rate, 1), round(len(samples) / 1000))
