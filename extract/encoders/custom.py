"""`python:module:attribute`: the user's own encoder, called on one cut at a time."""

import importlib
import inspect
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import nn

from turnprobe.extract.encoders.protocol import Options, States
from turnprobe.extract.encoders.user_modules import import_from_here
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing, frames_fit, is_layer_name

_PROTOCOL = "See 'Your own encoder' in docs/encoders.md."
_SAMPLE_RATES = range(1000, 192_001)


class Custom:
    fragile_submodules: tuple[str, ...] = ()
    checked_against: str | None = None

    def __init__(self, source: str, options: Options) -> None:
        self._name, self._encode = f"python:{source}", _build(source, options)
        self.model = self._encode.eval() if isinstance(self._encode, nn.Module) else nn.Identity()
        rate = getattr(self._encode, "frame_rate", None)
        if not callable(self._encode) or not isinstance(rate, int | float) or not 0 < rate <= SAMPLE_RATE:
            raise UserError(f"{self._name} must be callable, and have a frame_rate in frames a second. {_PROTOCOL}")
        stated_rate = getattr(self._encode, "sample_rate", SAMPLE_RATE)
        if not isinstance(stated_rate, Real) or stated_rate not in _SAMPLE_RATES:
            raise UserError(
                f"{self._name} has the sample_rate {stated_rate!r}. "
                f"Give a whole number of Hz from {_SAMPLE_RATES[0]:,} to {_SAMPLE_RATES[-1]:,}."
            )
        self.sample_rate = round(float(stated_rate))
        self._timing = Timing(rate, getattr(self._encode, "offset_ms", 500 / rate))
        self._lookahead_ms = getattr(self._encode, "lookahead_ms", None)
        with torch.inference_mode():
            trial = self._call(np.random.default_rng(0).normal(0, 0.01, 2 * self.sample_rate).astype(np.float32))
        self._dims = {layer: frames.shape[1] for layer, frames in trial.items()}
        self.layers = list(trial)
        if not self.layers or not all(map(is_layer_name, self.layers)):
            raise UserError(f"{self._name} names its layers {self.layers}. Use letters, digits, '.', '-' and '_'.")

    def dims(self, layer: str) -> int:
        return self._dims[layer]

    def timing(self, layer: str) -> Timing:
        return self._timing

    def available_ms(self, layer: str, count: int) -> Floats | None:
        if self._lookahead_ms is None or not math.isfinite(self._lookahead_ms):
            return None
        return self._timing.ends_ms(count) + self._lookahead_ms

    def padded_seconds(self, seconds: float) -> float:
        return seconds

    def submodules(self, layer: str) -> dict[str, list[nn.Module]]:
        return {}

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        found = [self._call(samples) for samples in batch]
        if any({layer: frames.shape[1] for layer, frames in of_cut.items()} != self._dims for of_cut in found):
            raise UserError(f"{self._name} must give the same layers and dimensions for every cut. {_PROTOCOL}")
        return [{layer: of_cut[layer] for layer in layers} for of_cut in found]

    def reference(self, samples: Floats) -> States:
        return self.states([samples], self.layers)[0]

    def _call(self, samples: Floats) -> States:
        output = self._encode(samples.copy())
        named = (
            output
            if isinstance(output, Mapping)
            else dict(enumerate(output if isinstance(output, list | tuple) else [output]))
        )
        states = {str(layer): torch.as_tensor(frames).to(torch.float32, copy=True) for layer, frames in named.items()}
        seconds = len(samples) / self.sample_rate
        for layer, frames in states.items():
            if frames.ndim != 2 or not frames_fit(len(frames), seconds, self._timing.frame_rate):
                raise UserError(
                    f"{self._name} gave layer {layer} the shape {tuple(frames.shape)} for {len(samples):,} samples. "
                    f"Return (frames, dimensions) at {self._timing.frame_rate:g} frames a second."
                )
        return states


def _build(source: str, options: Options) -> Any:
    """Import the attribute. A class, or a function with no frame_rate, is called with the options that it names."""
    module, _, attribute = source.partition(":")
    import_from_here()
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"python:{source} cannot be imported: {error}. Write it as python:module:attribute, with the module in "
            "this folder or on PYTHONPATH."
        ) from error
    if not inspect.isclass(found) and (hasattr(found, "frame_rate") or not inspect.isfunction(found)):
        return found
    signature = inspect.signature(found)
    arguments = {name: options.take(name) for name in options.given if name in signature.parameters}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UserError(f"python:{source} has no frame_rate, and cannot be built: {error}. {_PROTOCOL}") from error
    return found(**arguments)
