"""A trained prosody encoder, as `extract` takes any encoder."""

from collections.abc import Sequence

import torch
from torch import nn

from turnprobe.extract.encoders.protocol import OWN_CODE, States
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing, placed
from turnprobe.extract.prosody import targets
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.prosody_encoder import DIMS, LESSON, ProsodyEncoder


class FrozenProsodyEncoder:
    fragile_submodules: tuple[str, ...] = ()
    sample_rate = SAMPLE_RATE
    checked_against: str | None = OWN_CODE

    def __init__(self, model: ProsodyEncoder) -> None:
        self.model: nn.Module = model.eval().requires_grad_(False)
        self.layers = ["0"]

    def dims(self, layer: str) -> int:
        return DIMS

    def timing(self, layer: str) -> Timing:
        """It runs on the cache's 50 Hz frames, in which its windows are centred."""
        rate = targets.TIMING.frame_rate
        return Timing(rate, targets.TIMING.offset_ms % (1000 / rate))

    def available_ms(self, layer: str, count: int) -> None:
        return None

    def padded_seconds(self, seconds: float) -> float:
        return seconds

    def submodules(self, layer: str) -> dict[str, list[nn.Module]]:
        return {}

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        mels = [
            placed(targets.log_mel(samples), targets.TIMING, len(samples) / SAMPLE_RATE, own_rate=True)
            for samples in batch
        ]
        padded = Batch.of([{LESSON: torch.from_numpy(mel).float()} for mel in mels])
        found = self.model(padded.to(next(self.model.parameters()).device))
        return [{"0": frames[: len(mel)]} for frames, mel in zip(found, mels, strict=True)]

    def reference(self, samples: Floats) -> States:
        return self.states([samples], self.layers)[0]
