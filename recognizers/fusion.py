"""Wang et al.'s fusions of a reference encoder's states E with Δ, what fine-tuning changed in another encoder."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from turnprobe.recognizers.batches import Batch, Inputs
from turnprobe.recognizers.ctc import CtcRecognizer, linear_head
from turnprobe.recognizers.layers import Standardiser
from turnprobe.recognizers.training import Recipe

REFERENCE, TUNED, PRETRAINED = "reference", "tuned", "pretrained"  # the inputs
RECIPES = {
    "paper": Recipe(epochs=10, batch=16, rate=1e-4, warmup=0.1),
    "small": Recipe(epochs=6, batch=4, rate=3e-3, warmup=0.1, least_steps=800),
}

_DROPOUT = 0.1
_MOST_HEADS = 8


class Concat(nn.Module):
    def __init__(self, e_dims: int, delta_dims: int) -> None:
        super().__init__()
        self.dims = e_dims + delta_dims

    def forward(self, e: Tensor, delta: Tensor, real: Tensor) -> Tensor:
        return torch.cat([e, delta], dim=-1)


class Weighted(nn.Module):
    def __init__(self, e_dims: int, delta_dims: int) -> None:
        super().__init__()
        self.dims, self.project = e_dims, _projection(delta_dims, e_dims)
        self.logit = nn.Parameter(torch.zeros(()))

    def share_of_e(self, e: Tensor, delta: Tensor) -> Tensor:
        """λ, for every frame."""
        return self.logit.sigmoid().expand(*e.shape[:2], 1)

    def forward(self, e: Tensor, delta: Tensor, real: Tensor) -> Tensor:
        return torch.lerp(self.project(delta).float(), e, self.logit.sigmoid())


class Gated(nn.Module):
    """A softmax over the two streams in each frame, which starts even."""

    def __init__(self, e_dims: int, delta_dims: int) -> None:
        super().__init__()
        self.dims, self.project = e_dims, _projection(delta_dims, e_dims)
        self.gate = nn.Linear(e_dims + delta_dims, 2)
        for weight in self.gate.parameters():
            nn.init.zeros_(weight)

    def share_of_e(self, e: Tensor, delta: Tensor) -> Tensor:
        return self.gate(torch.cat([e, delta], dim=-1)).float().softmax(dim=-1)[..., :1]

    def forward(self, e: Tensor, delta: Tensor, real: Tensor) -> Tensor:
        return torch.lerp(self.project(delta).float(), e, self.share_of_e(e, delta))


class CrossAttention(nn.Module):
    def __init__(self, e_dims: int, delta_dims: int) -> None:
        super().__init__()
        self.dims, heads = e_dims, math.gcd(e_dims, _MOST_HEADS)
        self.attention = nn.MultiheadAttention(e_dims, heads, kdim=delta_dims, vdim=delta_dims, batch_first=True)
        self.norm = nn.LayerNorm(e_dims)

    def forward(self, e: Tensor, delta: Tensor, real: Tensor) -> Tensor:
        return self.norm(e + self.attention(e, delta, delta, key_padding_mask=~real, need_weights=False)[0])


FUSIONS = {"concat": Concat, "weighted": Weighted, "cross_attention": CrossAttention, "moe": Gated}


def _projection(dims: int, wanted: int) -> nn.Module:
    if dims == wanted:
        return nn.Identity()
    projection = nn.Linear(dims, wanted, bias=False)
    nn.init.normal_(projection.weight, std=dims**-0.5)  # It keeps the scale, so that neither stream starts ahead.
    return projection


class FusionRecognizer(CtcRecognizer):
    """A linear CTC head on one stream, or on a `fusion` of two. The second is Δ if it `subtracts`, and else B."""

    def __init__(
        self, alphabet: Sequence[str], dims: Sequence[int], fusion: str | None = None, subtracts: bool = False
    ) -> None:
        super().__init__(alphabet)
        self.subtracts = subtracts
        # Otherwise the stream with the larger numbers would drown the other in the LayerNorm.
        self.standardisers = nn.ModuleList(Standardiser(stream_dims) for stream_dims in dims)
        self.fusion = FUSIONS[fusion](*dims) if fusion else None
        width: Any = self.fusion.dims if self.fusion else dims[0]
        self.norm, self.output = nn.LayerNorm(width), linear_head(width, len(alphabet))
        self.dropout = nn.Dropout(_DROPOUT)

    def calibrate(self, cuts: Sequence[Inputs]) -> None:
        for standardiser, frames in zip(self.standardisers, zip(*map(self._raw, cuts), strict=True), strict=True):
            standardiser.fit(frames)  # type: ignore[operator]

    def forward(self, batch: Batch) -> Tensor:
        streams = self._streams(batch)
        fused = self.fusion(*streams, batch.real()) if self.fusion else streams[0]
        return self.output(self.dropout(self.norm(fused)))

    def weight_on_delta(self, batch: Batch) -> Tensor:
        """Return 1 − λ, or the gate's weight on Δ, in each real frame."""
        assert isinstance(self.fusion, Weighted | Gated)
        return 1 - self.fusion.share_of_e(*self._streams(batch))[batch.real()]

    def _streams(self, batch: Batch) -> list[Tensor]:
        return [
            standardise(frames) for standardise, frames in zip(self.standardisers, self._raw(batch.inputs), strict=True)
        ]

    def _raw(self, inputs: Inputs) -> list[Tensor]:
        if self.subtracts:
            return [inputs[REFERENCE], inputs[TUNED].float() - inputs[PRETRAINED]]
        return list(inputs.values())
