"""Simulated corpora whose truth is known: a layer that hears the turn end a little, and streams to add to it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from turnprobe.extract.frames import Floats
from turnprobe.probes.targets import Frames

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


@dataclass(frozen=True)
class Simulated:
    frames: Frames
    layer: Floats
    length_cue: Floats  # each speaker's habit of long or short turns

    def added(self, kinds: str, rng: Generator, timing: float = 1.0) -> Floats:
        """Return the columns of each kind in a name such as "copy+speaker", side by side."""
        frames, count = self.frames, len(self.layer)
        near_end = np.abs(frames.position - frames.turn_ends[frames.cut])[:, None] <= 10
        makers = {
            "noise": lambda: drifting_noise(count, 4, rng),
            "counter": lambda: frames.position[:, None] + rng.normal(0, 0.5, (count, 1)),
            "copy": lambda: self.layer[:, :4],
            "speaker": lambda: self.length_cue[frames.speaker, None] + 0.1 * drifting_noise(count, 1, rng),
            "timing": lambda: timing * near_end + drifting_noise(count, 1, rng),
        }
        return np.hstack([makers[kind]() for kind in kinds.split("+")], dtype=np.float32)


def drifting_noise(count: int, dims: int, rng: Generator) -> Floats:
    """Unit-variance noise in which neighbouring frames are alike, as in speech."""
    return lfilter([np.sqrt(1 - _SMOOTHNESS**2)], [1, -_SMOOTHNESS], rng.normal(size=(count, dims)), axis=0)


def simulate(speakers: int, rng: Generator, cuts_each: int = 5, dims: int = _LAYER_DIMS) -> Simulated:
    length_cue = rng.normal(size=speakers)
    cut_speakers = np.repeat(np.arange(speakers), cuts_each)
    turn_ends = 18 + np.exp(3.4 + 0.5 * length_cue[cut_speakers] + rng.normal(0, 0.4, len(cut_speakers))).astype(int)
    frames = Frames(turn_ends + rng.integers(6, 25, len(turn_ends)), turn_ends, cut_speakers)
    nearness = np.exp(-0.5 * ((frames.position - turn_ends[frames.cut]) / 9) ** 2)
    layer = drifting_noise(len(nearness), dims, rng) + 0.4 * rng.normal(size=(speakers, dims))[frames.speaker]
    layer[:, :4] += 0.8 * nearness[:, None]
    return Simulated(frames, layer.astype(np.float32), length_cue)
