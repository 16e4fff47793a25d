"""`fbank` as an encoder, so that the audit measures its look-ahead as it does any other's."""

from collections.abc import Sequence

import torch
from torch import nn

from turnprobe.extract import fbank
from turnprobe.extract.cache.layout import FBANK_BINS
from turnprobe.extract.encoders.protocol import States
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing


class LogMel:
    fragile_submodules: tuple[str, ...] = ()
    sample_rate = SAMPLE_RATE
    checked_against: str | None = None

    def __init__(self) -> None:
        self.model: nn.Module = nn.Identity()
        self.layers = ["0"]

    def dims(self, layer: str) -> int:
        return FBANK_BINS

    def timing(self, layer: str) -> Timing:
        return fbank.TIMING

    def available_ms(self, layer: str, count: int) -> Floats:
        return 1000 * fbank.TIMING.centres(count) + fbank.WINDOW_MS / 2

    def padded_seconds(self, seconds: float) -> float:
        return seconds

    def submodules(self, layer: str) -> dict[str, list[nn.Module]]:
        return {}

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        return list(map(self.reference, batch))

    def reference(self, samples: Floats) -> States:
        return {"0": torch.from_numpy(fbank.fbank(samples))}
