"""Half precision where it is harmless, and float32 in the submodules where it is not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from turnprobe.extract.encoders import cpu_kernels
from turnprobe.extract.encoders.protocol import Encoder, Padded

PROMISED_COSINE = 0.999


@dataclass(frozen=True)
class Precision:
    dtype: str = "float32"
    exact_parts: tuple[str, ...] = ()
    padding_step: int | None = None  # as `Padded.thin_padding` takes it

    def __str__(self) -> str:
        parts = f", with float32 for {', '.join(self.exact_parts)}" if self.exact_parts else ""
        return self.dtype + parts + (", predicting most of its padding" if self.padding_step else "")


class Caster:
    """Moves an encoder between precisions. Norms and residual sums always stay in float32."""

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self._encoder, self._model, self._device = encoder, encoder.model, device
        self._submodules = {
            name: modules for layer in encoder.layers for name, modules in encoder.submodules(layer).items()
        }
        self._originals = {
            weight: weight.data
            for module in self._within(self._submodules)
            if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d)
            for weight in module.parameters(recurse=False)
        }
        self._rerouted: dict[nn.Module, Callable[..., Any]] = {}
        self.precision = Precision()
        self.can_round = bool(self._submodules)
        # cuDNN would otherwise run float32 convolutions with only 10 bits, too few for a reference or a difference.
        torch.backends.cudnn.allow_tf32 = False

    def use(self, precision: Precision) -> None:
        self.release()
        self.precision = precision
        if isinstance(self._encoder, Padded):
            self._encoder.thin_padding(precision.padding_step)
        exact = self._within({name: self._submodules[name] for name in precision.exact_parts})
        exact_weights = {weight for module in exact for weight in module.parameters(recurse=False)}
        for weight, original in self._originals.items():
            weight.data = original.to(self._device).to(torch.float32 if weight in exact_weights else self._dtype)
        self._model.to(self._device)
        self._rerouted = {module: partial(self._in_float32, module.forward) for module in exact}
        self._rerouted |= cpu_kernels.packed_forwards(self._within(self._submodules))
        for module, forward in self._rerouted.items():
            module.forward = forward

    def release(self) -> None:
        """Give the model back as it came, so that a later caster starts from unrounded weights."""
        for weight, original in self._originals.items():
            weight.data = original
        while self._rerouted:
            del self._rerouted.popitem()[0].forward
        self._model.cpu()

    @contextmanager
    def running(self) -> Iterator[None]:
        half = self._dtype != torch.float32
        with torch.inference_mode(), torch.autocast(self._device.type, self._dtype if half else None, enabled=half):
            yield

    @property
    def _dtype(self) -> torch.dtype:
        return getattr(torch, self.precision.dtype)

    def _in_float32(self, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        widened = (a.float() if isinstance(a, Tensor) and a.is_floating_point() else a for a in arguments)
        with torch.autocast(self._device.type, enabled=False):
            return forward(*widened, **options)

    @staticmethod
    def _within(submodules: dict[str, list[nn.Module]]) -> set[nn.Module]:
        return {inner for modules in submodules.values() for module in modules for inner in module.modules()}
