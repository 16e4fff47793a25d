"""A template of the padding's keys and values, from which those of skipped positions are predicted.

They hardly depend on the cut, and what does depend on it is shared by positions that are alike. So a few are computed,
and the others' departures from the template follow from theirs by Gaussian process regression.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from turnprobe.extract.devices import torch_threads
from turnprobe.extract.encoders.whisper import blocks
from turnprobe.extract.frames import SAMPLE_RATE, Floats

# By the step between computed positions, quickest first: the fewest that follow the cut, and how many sinks.
THINNINGS = {16: (50, 150), 4: (100, 300)}

_VOICES = ((150, 7000, 0.02), (110, 7000, 0.2), (220, 3400, 0.9))  # pitch and bandwidth in Hz, and peak level
_FORMANTS = ((250, 850, 80, 1.0), (850, 2400, 110, 0.4), (2300, 3200, 160, 0.15))  # range and width in Hz, and gain
_SIGNAL_REACH = 100  # positions that the signals fill, or still colour
# A longer cut colours more of its padding. By a cut's positions, how many more are computed after it:
_MORE_FOLLOWING = {130: 0, 210: 80, 280: 80, 450: 200}
_MORE_AFTER_SILENCE = 80
_SWOLLEN = 1.2  # times the padding's median norm
_END_SAMPLES, _SILENT = SAMPLE_RATE // 5, 1e-4
_KERNEL_WIDTH, _NOISE = 2.0, 1e-4


@dataclass(frozen=True)
class Template:
    floors: list[float]  # the log-mel value of each signal's padding, which follows its loudest bin; in rising order
    examples: list[Tensor]  # by block, (signals, positions, keys and values side by side)
    kernels: list[Tensor]  # by block, (positions, positions): how alike two positions depart from the mean
    sinks: Tensor  # the positions, by how much attention they draw
    swollen: Tensor  # the positions that grow large in some block, as one does that is becoming a sink

    @classmethod
    @torch.inference_mode()
    def of(cls, model_blocks: Sequence[Any], front_end: Callable[[Floats], tuple[Tensor, float]]) -> "Template":
        """Run the built-in signals in the whole window. Each has one thread, so that any machine rounds alike."""
        examples, kernels, drawn, sizes = [], [], [], []
        with torch_threads(1), ThreadPoolExecutor(len(_VOICES)) as pool:
            hidden, floors = map(list, zip(*(front_end(_babble(*voice)) for voice in _VOICES), strict=True))
            for block in model_blocks:
                steps = pool.map(_through, [block] * len(hidden), hidden)
                hidden, keys_and_values, attention = map(list, zip(*steps, strict=True))
                examples.append(torch.stack(keys_and_values))
                kernels.append(_kernel(examples[-1]))
                drawn += [shares / shares[_SIGNAL_REACH:].mean() for shares in attention]
                sizes += [states[0, _SIGNAL_REACH:].norm(dim=1) for states in hidden]
            sinks = torch.stack(drawn).sum(dim=0)[_SIGNAL_REACH:].argsort(descending=True, stable=True)
            swollen = torch.cat([(norms > _SWOLLEN * norms.median()).nonzero()[:, 0] for norms in sizes]).unique()
        return cls(floors, examples, kernels, sinks + _SIGNAL_REACH, swollen + _SIGNAL_REACH)

    def expected(self, block_number: int, floor: float) -> Tensor:
        """Return the keys and values of the whole window, between those of the signals with the nearest floors."""
        place = float(np.interp(floor, self.floors, range(len(self.floors))))
        lower = min(int(place), len(self.floors) - 2)
        return self.examples[block_number][lower].lerp(self.examples[block_number][lower + 1], place - lower)

    def thinned(self, samples: Floats, frames: int, step: int) -> "ThinPadding":
        following, sinks = THINNINGS[step]
        more = round(np.interp(frames, [*_MORE_FOLLOWING], [*_MORE_FOLLOWING.values()]))
        # Digital silence is like the padding, so its frames may become sinks. That turns on small differences.
        if np.abs(samples[-_END_SAMPLES:]).mean() <= _SILENT * np.abs(samples).max():
            more, step = max(more, _MORE_AFTER_SILENCE), step // 2
        window = len(self.kernels[0])
        near = min(max(frames + following + more, _SIGNAL_REACH), window)
        # The last position is like no other: the convolutions meet the window's edge there.
        far = torch.cat([self.sinks[:sinks], self.swollen, torch.arange(window - 1, 0, -step)]).unique()
        return ThinPadding(self, near, far[far >= near])


@dataclass(frozen=True)
class ThinPadding:
    """The positions that are computed for one cut: all before `near`, and those in `far`."""

    template: Template
    near: int
    far: Tensor

    @property
    def positions(self) -> Tensor:
        return torch.cat([torch.arange(self.near), self.far])

    def filled(self, block_number: int, floor: float, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """From the computed positions' keys and values, (1, positions, dims), to those of the whole window."""
        if not len(self.far):
            return key, value
        computed, alike = torch.cat([key[0], value[0]], dim=1), self.template.kernels[block_number][self.far]
        with torch.autocast("cpu", enabled=False):
            inverse = torch.linalg.inv(alike[:, self.far].double() + _NOISE * torch.eye(len(self.far)))
            weights = (inverse @ alike[:, self.near :].double()).T
        whole = self.template.expected(block_number, floor).to(computed)
        whole[self.near :].addmm_(weights.to(computed), computed[self.near :] - whole[self.far])
        whole[: self.near], whole[self.far] = computed[: self.near], computed[self.near :]
        key, value = whole[None].chunk(2, dim=2)
        return key, value


@torch.inference_mode()
def _through(block: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a block's output, its keys and values, and each position's share of the signal's attention."""
    query, key, value = blocks.project(block, hidden, hidden.shape[1])
    asking = blocks.by_head(block, query[:, :_SIGNAL_REACH])
    attention = (asking @ blocks.by_head(block, key).mT * asking.shape[-1] ** -0.5).softmax(dim=-1)
    return blocks.finish(block, hidden, query, key, value), torch.cat([key, value], dim=2)[0], attention.mean((0, 1, 2))


def _kernel(examples: Tensor) -> Tensor:
    """Positions are alike if their keys are near, and if they departed together for the signals."""
    mean = examples.mean(dim=0)
    keys = mean.chunk(2, dim=1)[0]
    distances = torch.cdist(keys, keys).fill_diagonal_(0)
    nearness = (-distances / (_KERNEL_WIDTH * distances[_SIGNAL_REACH:, _SIGNAL_REACH:].median() + 1e-12)).exp()
    halves = (half.transpose(0, 1).flatten(1) for half in (examples - mean).chunk(2, dim=2))
    scaled = torch.cat([half / (half[_SIGNAL_REACH:].square().mean().sqrt() + 1e-12) for half in halves], dim=1)
    return nearness + scaled @ scaled.T / scaled.shape[1]


def _babble(pitch: float, bandwidth: float, peak: float) -> Floats:
    """Return a second of gliding vowels in faint noise. It is the same for every corpus."""
    rng, times = np.random.RandomState(round(pitch)), np.arange(SAMPLE_RATE) / SAMPLE_RATE  # Its draws never change.

    def glide(low: float, high: float) -> Floats:
        return np.interp(times, np.linspace(0, 1, 10), rng.uniform(low, high, 10))

    f0, harmonics = pitch * glide(0.85, 1.15), np.arange(1, int(bandwidth / pitch / 1.15))[:, None]
    gains = sum(gain / (1 + ((harmonics * f0 - glide(low, high)) / width) ** 2) for low, high, width, gain in _FORMANTS)
    phases = 2 * np.pi * harmonics * np.cumsum(f0) / SAMPLE_RATE
    voiced = ((gains + 0.003) * np.sin(phases)).sum(axis=0) * glide(-0.4, 1).clip(min=0)
    return (peak * (voiced / np.abs(voiced).max() + rng.normal(0, 1e-3, len(times)))).astype(np.float32)
