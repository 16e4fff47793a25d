"""What extraction needs from an encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, runtime_checkable

from torch import Tensor, nn

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats, Timing

States = dict[str, Tensor]  # by layer, (frames, dims) at the layer's own rate

FRONT_END = "front end"
TRANSFORMERS, OWN_CODE = "transformers", "its own code"  # what an encoder's `reference` may be

Number = TypeVar("Number", int, float)


@dataclass
class Options:
    """`--encoder-option` values. An encoder takes those that it knows, and `used` keeps them with its defaults."""

    given: dict[str, Any]
    used: dict[str, Any] = field(default_factory=dict)

    def take(self, name: str, default: Any = None) -> Any:
        return self.used.setdefault(name, self.given.get(name, default))

    def number(self, name: str, default: Number, least: float, most: float) -> Number:
        value = self.take(name, default)
        if type(value) not in (int, type(default)) or not least <= value <= most:
            kind = "whole number" if isinstance(default, int) else "number"
            raise UserError(f"--encoder-option {name} is {value!r}. Give a {kind} from {least:g} to {most:g}.")
        return value


class Encoder(Protocol):
    """A frozen model that turns audio into named layers.

    One that names `submodules` may run in half precision, and on several threads at once.
    """

    model: nn.Module
    layers: list[str]
    sample_rate: int
    checked_against: str | None  # None if `reference` could only repeat `states`
    fragile_submodules: tuple[str, ...]  # known to need more digits than bfloat16 has

    def dims(self, layer: str) -> int: ...

    def timing(self, layer: str) -> Timing: ...

    def available_ms(self, layer: str, count: int) -> Floats | None:
        """Return how much audio each frame needs, or None if the encoder does not stream."""

    def padded_seconds(self, seconds: float) -> float:
        """Return how much audio the model works through for a cut of this length."""

    def submodules(self, layer: str) -> dict[str, list[nn.Module]]:
        """Return the submodules that lead to `layer` from the one before, the most sensitive to rounding first."""

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        """Return each cut's states, which do not depend on the rest of the batch. Stop at the last layer wanted."""

    def reference(self, samples: Floats) -> States:
        """Return the states of this cut alone, by the model's own library if it has one."""


@runtime_checkable
class Resumable(Protocol):
    """An encoder that can go on from where it stopped, so that live audio is encoded only once."""

    def new_memory(self) -> Any: ...

    def resume(self, samples: Floats, layers: Sequence[str], memory: Any) -> States:
        """Return the states of whole frames that follow what `memory` has heard, and bring that up to date."""


@runtime_checkable
class Padded(Protocol):
    """An encoder that can compute only some positions of its padding."""

    padding_steps: list[int]  # between those positions, quickest first

    def thin_padding(self, step: int | None) -> None:
        """With None, compute them all. The model must be as its library made it."""


def stated_delays(encoder: Encoder, layer: str, grid_frames: int, resampling_ms: float) -> list[int] | None:
    """Return `Timing.delays` for a layer, or None if the encoder does not stream."""
    timing = encoder.timing(layer)
    available = encoder.available_ms(layer, timing.count_for(grid_frames))
    return None if available is None else timing.delays(available + resampling_ms, grid_frames)


def block_submodules(layer: str, attention: nn.Module, block: nn.Module) -> dict[str, list[nn.Module]]:
    return {f"attention {layer}": [attention], f"block {layer}": [block]}
