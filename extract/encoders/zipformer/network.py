"""The whole network: log-mel frames to 50 Hz, stacks at several rates, and the joined output at 25 Hz."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from turnprobe.extract.cache.layout import FBANK_BINS
from turnprobe.extract.encoders.zipformer.blocks import (
    BiasNorm,
    Bypass,
    Context,
    Layer,
    LayerSizes,
    swoosh_l,
    swoosh_r,
)

WHOLE = 1 << 30  # a chunk, or a left context, with no limit


@dataclass(frozen=True)
class StackSizes:
    layers: int
    factor: int  # how many 50 Hz frames make one of its own
    layer: LayerSizes


class Subsampling(nn.Module):
    """Frame `j` is centred on log-mel row 2j + 4, and reads up to row 2j + 14."""

    def __init__(self, width: int) -> None:
        super().__init__()
        shapes = {"0": (1, 8, 3, 1, (0, 1)), "4": (8, 32, 3, 2), "7": (32, 128, 3, (1, 2))}
        self.conv = nn.ModuleDict({name: nn.Conv2d(*shape) for name, shape in shapes.items()})  # type: ignore[arg-type]
        self.convnext = nn.ModuleDict(
            {
                "depthwise_conv": nn.Conv2d(128, 128, 7, padding=3, groups=128),
                "pointwise_conv1": nn.Conv2d(128, 384, 1),
                "pointwise_conv2": nn.Conv2d(384, 128, 1),
            }
        )
        self.out, self.out_norm = nn.Linear(128 * (((FBANK_BINS - 1) // 2 - 1) // 2), width), BiasNorm(width)

    def forward(self, log_mel: Tensor) -> Tensor:
        image = log_mel[None, None]
        with torch.autocast(image.device.type, enabled=False):
            for conv in self.conv.values():
                image = swoosh_r(conv(image)).contiguous(memory_format=torch.channels_last)
            depthwise, widen, narrow = self.convnext.values()
            mixed = depthwise(image)
        image = image + narrow(swoosh_l(widen(mixed)))
        return self.out_norm(self.out(image[0].transpose(0, 1).flatten(1)).float())


class Downsample(nn.Module):
    def __init__(self, factor: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(factor))

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """Take a weighted mean of each group of frames. A cut's last group repeats its last frame."""
        factor = len(self.bias)
        places = torch.arange(math.ceil(frames.shape[1] / factor) * factor, device=frames.device)
        filled = frames[torch.arange(len(frames))[:, None], torch.minimum(places, lengths[:, None] - 1)]
        return (filled.unflatten(1, (-1, factor)) * self.bias.softmax(dim=0)[:, None]).sum(dim=2)


class Stack(nn.Module):
    def __init__(self, sizes: StackSizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.layers = nn.ModuleList(Layer(sizes.layer) for _ in range(sizes.layers))
        if sizes.factor > 1:
            self.downsample, self.out_combiner = Downsample(sizes.factor), Bypass(sizes.layer.width)

    def forward(self, given: Tensor, lengths: Tensor, chunk: int, left_chunks: int) -> Tensor:
        factor = self.sizes.factor
        given = functional.pad(given, (0, self.sizes.layer.width - given.shape[2]))
        frames = self.downsample(given, lengths) if factor > 1 else given
        context = self._context(frames.shape[1], (lengths + factor - 1) // factor, chunk // factor, left_chunks)
        for layer in self.layers:
            frames = layer(frames, context)
        if factor == 1:
            return frames
        return self.out_combiner(given, frames.repeat_interleave(factor, dim=1)[:, : given.shape[1]])

    def _context(self, count: int, lengths: Tensor, chunk: int, left_chunks: int) -> Context:
        steps = torch.arange(count, device=lengths.device)
        real, chunks_back = steps < lengths[:, None], steps[:, None] // chunk - steps // chunk
        hidden_keys = (chunks_back < 0) | (chunks_back > left_chunks) | ~real[:, None, None]
        offsets = _offset_embedding(count, self.sizes.layer.position_embedding, lengths.device)
        return Context(lengths, real[..., None], hidden_keys, offsets, chunk)


def _offset_embedding(count: int, dims: int, device: torch.device) -> Tensor:
    """Squeeze each offset into an angle, finely near 0 and coarsely far away, and take its Fourier series."""
    offsets, knee = torch.arange(1.0 - count, count, device=device), math.sqrt(dims)
    angles = (knee * offsets.sign() * (offsets.abs() / knee).log1p() * (2 * math.pi / dims)).atan()
    phases = angles[:, None] * torch.arange(1, dims // 2 + 1, device=device)
    embedding = torch.stack([phases.cos(), phases.sin()], dim=2).flatten(1)
    embedding[:, -1] = 1
    return embedding


class Network(nn.Module):
    def __init__(self, sizes: Sequence[StackSizes]) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.encoder_embed = Subsampling(sizes[0].layer.width)
        self.encoders = nn.ModuleList(map(Stack, sizes))
        self.downsample_output = Downsample(2)

    def outputs(self, frames: Tensor, lengths: Tensor, chunk: int, left_chunks: int) -> Iterator[Tensor]:
        """Yield each stack's output, then the final one, which takes each channel from the last stack with it."""
        joined = frames[..., :0]
        for stack in self.encoders:
            frames = stack(frames, lengths, chunk, left_chunks)
            joined = torch.cat([frames, joined[..., frames.shape[2] :]], dim=2)
            yield frames
        yield self.downsample_output(joined, lengths)
