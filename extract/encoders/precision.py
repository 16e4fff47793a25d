"""Half precision where it is harmless, and float32 in the submodules where it is not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from turnprobe.extract.encoders import cpu_kernels
from turnprobe.extract.encoders.protocol import Encoder
from turnprobe.extract.frames import Floats

PROMISED_COSINE = 0.999
# The check sees only a few cuts, so it allows less than the promised 0.001 on average and 0.005 for any cut.
_MEAN_ERROR, _CUT_ERROR = 0.0005, 0.004
_MOST_EXACT_SUBMODULES = 6


@dataclass(frozen=True)
class Precision:
    dtype: str = "float32"
    exact_parts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.dtype + (f", with float32 for {', '.join(self.exact_parts)}" if self.exact_parts else "")


def refine(
    precision: Precision, encoder: Encoder, layers: list[str], cosines_at: Callable[[Precision], Floats]
) -> tuple[Precision, float, bool]:
    """Return submodules to float32, where the error jumps most, until every layer is close enough.

    `cosines_at` gives (cuts, layers). Return the precision reached, its worst layer's cosine, and whether that
    is good enough.
    """
    while True:
        errors = 1 - cosines_at(precision)
        by_layer = errors.mean(axis=0)
        good = by_layer.max() <= _MEAN_ERROR and errors.max() <= _CUT_ERROR
        worst = errors[errors.max(axis=1).argmax()]
        jumps = np.diff(worst, prepend=0)
        # An error that builds up slowly began in the front end.
        culprits = [layers[jumps.argmax()], layers[0]][:: 1 if jumps.max() > worst.max() / 2 else -1]
        untried = [
            name for layer in culprits for name in encoder.submodules(layer) if name not in precision.exact_parts
        ]
        if good or not untried or len(precision.exact_parts) == _MOST_EXACT_SUBMODULES:
            return precision, float(1 - by_layer.max()), bool(good)
        precision = replace(precision, exact_parts=(*precision.exact_parts, untried[0]))


class Caster:
    """Moves an encoder between precisions. Norms and residual sums always stay in float32."""

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self._model, self._device = encoder.model, device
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
