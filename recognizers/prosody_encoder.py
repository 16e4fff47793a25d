"""The prosody encoder: 64 dimensions a frame, trained to predict pitch, voicing, energy and tilt."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from turnprobe.extract.cache.layout import FBANK_BINS, PROSODY_TARGETS
from turnprobe.recognizers.batches import Batch, Inputs
from turnprobe.recognizers.layers import Bidirectional, Standardiser
from turnprobe.recognizers.training import Recipe

DIMS = 64
LESSON = "lesson"  # the input: 80 log-mel bins, and in training the five targets
RECIPES = {
    "paper": Recipe(epochs=50, batch=32, rate=1e-3),
    "small": Recipe(epochs=10, batch=16, rate=4e-3, warmup=0.1, least_steps=600),
}

_WIDTH, _KERNEL, _BLOCKS = 128, 5, 4
_LOSS_WEIGHTS = (1.0, 1.0, 0.5, 0.5, 0.5)
_VOICING = PROSODY_TARGETS.index("voicing")


class _SeparableBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(_WIDTH, _WIDTH, _KERNEL, padding="same", groups=_WIDTH)
        self.pointwise = nn.Linear(_WIDTH, _WIDTH)
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        return frames + functional.gelu(self.norm(self.pointwise(self.depthwise((frames * real).mT).mT)))


class ProsodyEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mel = Standardiser(FBANK_BINS)
        self.targets = Standardiser(len(PROSODY_TARGETS), by_column=True)
        self.entry = nn.Linear(FBANK_BINS, _WIDTH)
        self.blocks = nn.ModuleList(_SeparableBlock() for _ in range(_BLOCKS))
        self.recurrent = Bidirectional(nn.GRU, _WIDTH, DIMS, layers=1)
        self.exit = nn.Linear(2 * DIMS, DIMS)
        self.heads = nn.Linear(DIMS, len(PROSODY_TARGETS))

    def calibrate(self, cuts: Sequence[Inputs]) -> None:
        self.mel.fit(cut[LESSON][:, :FBANK_BINS] for cut in cuts)
        self.targets.fit(cut[LESSON][:, FBANK_BINS:] for cut in cuts)

    def forward(self, batch: Batch) -> Tensor:
        frames, real = self.entry(self.mel(batch.inputs[LESSON][..., :FBANK_BINS])), batch.real()[..., None]
        for block in self.blocks:
            frames = block(frames, real)
        return self.exit(self.recurrent(frames, batch.lengths))

    def predictions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return what the heads give and the standardised targets, (real frames, 5). Voicing is a logit and a flag."""
        real, raw = batch.real(), batch.inputs[LESSON][..., FBANK_BINS:]
        wanted = self.targets(raw)
        wanted[..., _VOICING] = raw[..., _VOICING]
        return self.heads(self(batch)).float()[real], wanted[real]

    def loss(self, batch: Batch) -> Tensor:
        found, wanted = self.predictions(batch)
        defined, wanted = wanted.isfinite(), wanted.nan_to_num()
        errors = (found - wanted).square()
        errors[:, _VOICING] = functional.binary_cross_entropy_with_logits(
            found[:, _VOICING], wanted[:, _VOICING], reduction="none"
        )
        means = (errors * defined).sum(dim=0) / defined.sum(dim=0).clamp(min=1)
        return (means * means.new_tensor(_LOSS_WEIGHTS)).sum()


def agreement(predictions: Iterable[tuple[Tensor, Tensor]]) -> dict[str, float]:
    """Return each target's correlation over the frames where it is defined, and for voicing the F1."""
    moments = torch.zeros(len(PROSODY_TARGETS), 3, 3, dtype=torch.float64)
    for found, wanted in ((found.cpu().double(), wanted.cpu().double()) for found, wanted in predictions):
        found[:, _VOICING] = found[:, _VOICING] > 0
        terms = torch.stack([found, wanted.nan_to_num(), torch.ones_like(found)], dim=2) * wanted.isfinite()[..., None]
        moments += torch.einsum("fti,ftj->tij", terms, terms)
    sums, counts = moments[:, :2, 2], moments[:, 2, 2]
    centred = moments[:, :2, :2] - sums[:, :, None] * sums[:, None] / counts[:, None, None]
    values = centred[:, 0, 1] / (centred[:, 0, 0] * centred[:, 1, 1]).sqrt()
    values[_VOICING] = 2 * moments[_VOICING, 0, 1] / sums[_VOICING].sum()
    return dict(zip(PROSODY_TARGETS, values.tolist(), strict=True))
