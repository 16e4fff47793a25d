"""What extraction needs from an encoder."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor, nn

from turnprobe.extract.frames import Floats, Timing

States = dict[str, Tensor]  # by layer, (frames, dims) at the layer's own rate

FRONT_END = "front end"


class Encoder(Protocol):
    """A frozen model that turns 16 kHz audio into named layers. Several threads may call it at once."""

    model: nn.Module
    layers: list[str]
    fragile_parts: tuple[str, ...]  # known to need more digits than bfloat16 has

    def dims(self, layer: str) -> int: ...

    def timing(self, layer: str) -> Timing: ...

    def padded_seconds(self, seconds: float) -> float:
        """Return how much audio the model works through for a cut of this length."""

    def parts(self, layer: str) -> dict[str, list[nn.Module]]:
        """Return the named parts that lead to `layer` from the one before, the most sensitive to rounding first."""

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        """Return each cut's states, which do not depend on the rest of the batch. Stop at the last layer wanted."""

    def reference(self, samples: Floats) -> States:
        """Return what the model's own library gives for this cut alone."""


def block_parts(layer: str, attention: nn.Module, block: nn.Module) -> dict[str, list[nn.Module]]:
    return {f"attention {layer}": [attention], f"block {layer}": [block]}
