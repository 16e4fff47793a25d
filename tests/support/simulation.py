"""Simulated corpora whose truth is known: a layer that hears the turn end a little, and streams to add to it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from turnprobe.extract.frames import Floats, Ints
from turnprobe.probes.layout import Frames
from turnprobe.probes.targets.target import Target
from turnprobe.probes.targets.turn_ends import turn_end_target

WITHOUT_TIMING = (
    "noise",
    "counter",
    "copy",
    "speaker",
    "noise+speaker",
    "counter+speaker",
    "copy+speaker",
    "noise+counter+copy+speaker",
)

_LAYER_DIMS = 12
_SMOOTHNESS = 0.8
_IDLE_SOURCES = 16


@dataclass(frozen=True, kw_only=True)
class Turns(Frames):
    turn_ends: Ints

    @property
    def past_end(self) -> Ints:
        return self.position - self.turn_ends[self.cut]

    @property
    def target(self) -> Target:
        return turn_end_target(self, self.turn_ends)


def _near_end(frames: Turns) -> Floats:
    return np.abs(frames.past_end) <= 10


def _shared_by_a_call(frames: Turns, rng: Generator) -> Floats:
    calls = frames.speaker // 2
    return _near_end(frames) * rng.uniform(0, 2, calls.max() + 1)[calls]


# How each cue moves its column. Speakers 2n and 2n + 1 are the two sides of a call.
CUES: dict[str, Callable[[Turns, Generator], Floats]] = {
    "linear": lambda frames, rng: _near_end(frames),
    "slow": lambda frames, rng: np.clip(1 + frames.past_end / 50, 0, 1),
    "brief": lambda frames, rng: np.abs(frames.past_end) <= 2,
    "rise-or-fall": lambda frames, rng: _near_end(frames) * rng.choice([-1, 1], len(frames.turn_ends))[frames.cut],
    "shared": _shared_by_a_call,
    "one side": lambda frames, rng: _near_end(frames) * (frames.speaker % 2),
}


@dataclass(frozen=True)
class Simulated:
    frames: Turns
    layer: Floats
    length_cue: Floats  # each speaker's habit of long or short turns

    def added(self, kinds: str, rng: Generator, timing: float = 1.0) -> Floats:
        """Return the columns of each kind in a name such as "copy+speaker", side by side. `timing` scales a cue."""
        frames, count = self.frames, len(self.layer)
        makers = {
            "noise": lambda: drifting_noise(count, 4, rng),
            "counter": lambda: frames.position[:, None] + rng.normal(0, 0.5, (count, 1)),
            "copy": lambda: self.layer[:, :4],
            "speaker": lambda: self.length_cue[frames.speaker, None] + 0.1 * drifting_noise(count, 1, rng),
            "cut": lambda: (np.log(frames.turn_ends) + rng.normal(0, 1, len(frames.turn_ends)))[frames.cut, None],
            "function": lambda: np.maximum(self.layer[:, :4].sum(axis=1, keepdims=True), 2),
        }

        def columns(kind: str) -> Floats:
            if kind in makers:
                return makers[kind]()
            return timing * CUES[kind](frames, rng)[:, None] + drifting_noise(count, 1, rng)

        return np.hstack([columns(kind) for kind in kinds.split("+")], dtype=np.float32)


def drifting_noise(count: int, dims: int, rng: Generator) -> Floats:
    """Unit-variance noise in which neighbouring frames are alike, as in speech."""
    above, below = np.float32([np.sqrt(1 - _SMOOTHNESS**2)]), np.float32([1, -_SMOOTHNESS])
    return lfilter(above, below, rng.standard_normal((dims, count), np.float32)).T


def simulate(speakers: int, rng: Generator, cuts_each: int = 5, dims: int = _LAYER_DIMS) -> Simulated:
    length_cue = rng.normal(size=speakers)
    cut_speakers = np.repeat(np.arange(speakers), cuts_each)
    turn_ends = 18 + np.exp(3.4 + 0.5 * length_cue[cut_speakers] + rng.normal(0, 0.4, len(cut_speakers))).astype(int)
    frames = Turns(turn_ends + rng.integers(6, 25, len(turn_ends)), cut_speakers, turn_ends=turn_ends)
    nearness = np.exp(-0.5 * (frames.past_end / 9) ** 2)
    layer = drifting_noise(len(nearness), dims, rng) + 0.4 * rng.normal(size=(speakers, dims))[frames.speaker]
    layer[:, :4] += 0.8 * nearness[:, None]
    return Simulated(frames, layer.astype(np.float32, order="C"), length_cue)


def among_idle_columns(added: Floats, columns: int, rng: Generator) -> Floats:
    """Fill a stream up to so many columns with noise, of which half is shared between them, as in a feature bank."""
    count, missing = len(added), max(columns - added.shape[1], 0)
    mixing = rng.normal(0, _IDLE_SOURCES**-0.5, (_IDLE_SOURCES, missing)).astype(np.float32)
    idle = drifting_noise(count, _IDLE_SOURCES, rng) @ mixing + drifting_noise(count, missing, rng)
    return np.ascontiguousarray(np.hstack([added, idle]))


def widened(layer: Floats, speakers: Ints, dims: int, rng: Generator) -> Floats:
    """Hide a layer among idle directions whose variance falls with rank. It holds just what it held before."""
    idle_dims = dims - layer.shape[1]
    idle = drifting_noise(len(layer), idle_dims, rng)
    idle += 0.4 * rng.standard_normal((speakers.max() + 1, idle_dims), np.float32)[speakers]
    idle *= 3 / np.sqrt(np.arange(1, idle_dims + 1, dtype=np.float32))
    return rotated(np.hstack([layer, idle]), rng)


def rotated(values: Floats, rng: Generator) -> Floats:
    return values @ np.linalg.qr(rng.standard_normal((values.shape[1],) * 2, np.float32))[0]
