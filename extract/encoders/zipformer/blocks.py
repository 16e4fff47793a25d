"""The submodules of a Zipformer layer, on (batch, frames, channels). Attribute names are those of the checkpoints."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class LayerSizes:
    width: int
    heads: int
    query: int
    value: int
    position: int  # a head's share of the position embedding
    position_embedding: int
    feedforward: int
    kernel: int
    causal: bool


@dataclass(frozen=True)
class Context:
    """What all layers of a stack share for one batch."""

    lengths: Tensor  # (batch,)
    real: Tensor  # (batch, frames, 1): not padding
    hidden_keys: Tensor  # (batch, 1, frames, frames): where a frame may not look
    offsets: Tensor  # (2 × frames − 1, position_embedding): an embedding of each key's offset from a query
    chunk: int  # in this stack's frames


def swoosh_l(values: Tensor) -> Tensor:
    return functional.softplus(values - 4).sub_(values, alpha=0.08).sub_(0.035)


def swoosh_r(values: Tensor) -> Tensor:
    return functional.softplus(values - 1).sub_(values, alpha=0.08).sub_(0.313261687)


class BiasNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.log_scale, self.bias = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(width))

    def forward(self, frames: Tensor) -> Tensor:
        return frames * ((frames - self.bias).square().mean(dim=-1, keepdim=True).rsqrt() * self.log_scale.exp())


class Bypass(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.bypass_scale = nn.Parameter(torch.full((width,), 0.5))

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        return torch.lerp(before, after, self.bypass_scale)


class Sandwich(nn.Module):
    """Two projections, with the layer's own operation between them."""

    def __init__(self, width: int, inner: int, outer: int) -> None:
        super().__init__()
        self.in_proj, self.out_proj = nn.Linear(width, inner), nn.Linear(outer, width)


class FeedForward(Sandwich):
    def forward(self, frames: Tensor) -> Tensor:
        return self.out_proj(swoosh_l(self.in_proj(frames)))


class SelfAttention(Sandwich):
    def forward(self, frames: Tensor, weights: Tensor) -> Tensor:
        values = self.in_proj(frames).unflatten(-1, (weights.shape[1], -1)).transpose(1, 2)
        return self.out_proj((weights @ values).transpose(1, 2).flatten(2))


class NonlinearAttention(Sandwich):
    def forward(self, frames: Tensor, weights: Tensor) -> Tensor:
        gate, values, scale = self.in_proj(frames).chunk(3, dim=-1)
        return self.out_proj((weights[:, 0] @ (values * gate.tanh())) * scale)


class AttentionWeights(nn.Module):
    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self._heads, self._shares = (
            sizes.heads,
            [sizes.heads * per_head for per_head in (sizes.query, sizes.query, sizes.position)],
        )
        self.in_proj = nn.Linear(sizes.width, sum(self._shares))
        self.linear_pos = nn.Linear(sizes.position_embedding, self._shares[2], bias=False)

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        parts = (*self.in_proj(frames).split(self._shares, dim=-1), self.linear_pos(context.offsets)[None])
        query, key, where, offsets = (part.float().unflatten(-1, (self._heads, -1)).transpose(1, 2) for part in parts)
        steps = torch.arange(frames.shape[1], device=frames.device)
        with torch.autocast(frames.device.type, enabled=False):
            scores = query @ key.mT
            scores += (where @ offsets.mT).gather(-1, (steps - steps[:, None] + steps[-1]).expand_as(scores))
            return scores.masked_fill_(context.hidden_keys, -1000).softmax(dim=-1)


class Depthwise(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, 1, kernel) / kernel**0.5)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, frames: Tensor, before: int, after: int) -> Tensor:
        image = functional.pad(frames.float(), (0, 0, before, after)).mT[:, :, None]
        with torch.autocast(frames.device.type, enabled=False):
            return functional.conv2d(image, self.weight[:, :, None], self.bias, groups=len(self.bias))[:, :, 0].mT


class ChunkCausalDepthwise(nn.Module):
    """A causal convolution, plus a centred one that stays inside each chunk and is rescaled near its edges."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.causal_conv, self.chunkwise_conv = Depthwise(width, (kernel + 1) // 2), Depthwise(width, kernel)
        self.chunkwise_conv_scale = nn.Parameter(torch.zeros(2, width, kernel))

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        (batch, count, width), kernel = frames.shape, self.chunkwise_conv_scale.shape[2]
        chunk, half = min(context.chunk, count), kernel // 2
        chunks = functional.pad(frames, (0, 0, 0, -count % chunk)).reshape(-1, chunk, width)
        within = self.chunkwise_conv(chunks, half, half).reshape(batch, -1, chunk, width)

        # Each edge has a scale for `kernel` frames, and the padded row stands for all the others.
        left, right = functional.pad(self.chunkwise_conv_scale.mT, (0, 0, 0, 1))
        place = torch.arange(chunk, device=frames.device)
        from_right = kernel - context.lengths.clamp(max=chunk)[:, None] + place
        scale = 1 + left[place.clamp(max=kernel)] + right[from_right.clamp(-1, kernel)]
        return (within * scale[:, None]).flatten(1, 2)[:, :count] + self.causal_conv(frames, half, 0)


class Convolution(Sandwich):
    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__(sizes.width, 2 * sizes.width, sizes.width)
        self._half = None if sizes.causal else sizes.kernel // 2
        self.depthwise_conv = (ChunkCausalDepthwise if sizes.causal else Depthwise)(sizes.width, sizes.kernel)

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        gated = functional.glu(self.in_proj(frames)) * context.real
        arguments = (context,) if self._half is None else (self._half, self._half)
        return self.out_proj(swoosh_r(self.depthwise_conv(gated, *arguments)))


class Layer(nn.Module):
    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        width, values, gated = sizes.width, sizes.heads * sizes.value, 3 * sizes.width // 4
        self.self_attn_weights = AttentionWeights(sizes)
        self.feed_forward1, self.feed_forward2, self.feed_forward3 = (
            FeedForward(width, *[sizes.feedforward * quarters // 4] * 2) for quarters in (3, 4, 5)
        )
        self.nonlin_attention = NonlinearAttention(width, 3 * gated, gated)
        self.self_attn1, self.self_attn2 = (SelfAttention(width, values, values) for _ in range(2))
        self.conv_module1, self.conv_module2 = Convolution(sizes), Convolution(sizes)
        self.bypass_mid, self.bypass, self.norm = Bypass(width), Bypass(width), BiasNorm(width)

    def forward(self, given: Tensor, context: Context) -> Tensor:
        weights = self.self_attn_weights(given, context)
        frames = given + self.feed_forward1(given)
        frames += self.nonlin_attention(frames, weights)
        frames += self.self_attn1(frames, weights)
        frames += self.conv_module1(frames, context)
        frames = self.bypass_mid(given, frames + self.feed_forward2(frames))
        frames += self.self_attn2(frames, weights)
        frames += self.conv_module2(frames, context)
        return self.bypass(given, self.norm(frames + self.feed_forward3(frames)))
