"""Emformer (Shi et al.): attention over blocks, each with a little future, a cached past and a bank of summaries."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class EmformerSize:
    """Contexts count the Emformer's own frames."""

    dims: int
    heads: int
    hidden: int
    layers: int
    block: int
    right: int
    left: int
    memory: int
    dropout: float = 0.1


@dataclass(frozen=True)
class Past:
    """One layer's keys and values, side by side, of the frames and summaries before the next block."""

    left: Tensor  # (cuts, left, 2 dims)
    bank: Tensor  # (cuts, memory, 2 dims)


@dataclass(frozen=True)
class State:
    blocks_seen: int = 0
    pasts: tuple[Past, ...] = ()


class EmformerLayer(nn.Module):
    distances: Tensor

    def __init__(self, size: EmformerSize) -> None:
        super().__init__()
        self.size = size
        self.norm = nn.LayerNorm(size.dims)
        self.query, self.key_and_value = nn.Linear(size.dims, size.dims), nn.Linear(size.dims, 2 * size.dims)
        self.attended = nn.Linear(size.dims, size.dims)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(size.dims), nn.Linear(size.dims, size.hidden), nn.GELU(), nn.Linear(size.hidden, size.dims)
        )
        self.dropout = nn.Dropout(size.dropout)
        # Attention knows no order, so each head learns a bias by distance. It starts by favouring what is near.
        span = size.block + size.right
        distances = torch.arange(-size.left, span) - torch.arange(span)[:, None]
        self.register_buffer("distances", distances - distances.min(), persistent=False)
        slopes = 2 ** -torch.linspace(0, 6, size.heads)
        self.bias = nn.Parameter(-slopes[:, None] * torch.arange(1 - span - size.left, span).abs())

    def forward(
        self, blocks: Tensor, summaries: Tensor, allowed: Tensor, past: Past | None
    ) -> tuple[Tensor, Tensor, Past]:
        """Return this layer's blocks and summaries from those of the layer below, and the past for what comes next.

        `blocks` is (cuts, count, block + right, dims), `summaries` (cuts, count, dims), and `allowed` says which of
        the bank, the left context and its own frames each block may see.
        """
        size, (cuts, count) = self.size, blocks.shape[:2]
        normed = self.norm(blocks)
        current, summarised = self.key_and_value(normed), self.key_and_value(self.norm(summaries))
        past = past or Past(*(current.new_zeros(cuts, length, 2 * size.dims) for length in (size.left, size.memory)))
        earlier = torch.cat([past.left, current[:, :, : size.block].flatten(1, 2)], dim=1)
        bank = torch.cat([past.bank, summarised], dim=1)
        before = (bank.unfold(1, size.memory, 1), earlier.unfold(1, size.left, size.block))
        keys, values = torch.cat([*(windows[:, :count].mT for windows in before), current], dim=2).chunk(2, dim=-1)

        queries = self.query(torch.cat([normed, normed[:, :, : size.block].mean(dim=2, keepdim=True)], dim=2))
        bias = functional.pad(self.bias[:, self.distances], (size.memory, 0, 0, 1))
        bias[:, -1, : size.memory] = -torch.inf  # A summary is of its own block and left context, not of older ones.
        by_head = [projected.unflatten(-1, (size.heads, -1)).transpose(2, 3) for projected in (queries, keys, values)]
        scores = (by_head[0] * by_head[0].shape[-1] ** -0.5) @ by_head[1].mT + bias
        weights = scores.masked_fill(~allowed[:, :, None, None], -1e4).softmax(dim=-1)
        attended = self.attended((weights @ by_head[2]).transpose(2, 3).flatten(3))

        blocks = blocks + self.dropout(attended[:, :, :-1])
        blocks = blocks + self.dropout(self.feed_forward(blocks))
        return blocks, attended[:, :, -1].tanh(), Past(earlier[:, -size.left :], bank[:, -size.memory :])


class Emformer(nn.Module):
    """Each block carries its own copy of its right context, so the look-ahead does not grow with depth."""

    def __init__(self, size: EmformerSize) -> None:
        super().__init__()
        self.size = size
        self.layers = nn.ModuleList(EmformerLayer(size) for _ in range(size.layers))
        self.norm = nn.LayerNorm(size.dims)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """The training pass: all blocks of (cuts, frames, dims) at once."""
        count = -(-frames.shape[1] // self.size.block)
        return self.advance(frames, lengths, count, State())[0][:, : frames.shape[1]]

    def advance(self, frames: Tensor, lengths: Tensor, count: int, state: State) -> tuple[Tensor, State]:
        """Encode the next `count` blocks. `frames` go on into the last one's right context, as far as they are real."""
        size, device = self.size, frames.device
        span = count * size.block + size.right
        real = torch.arange(span, device=device) < lengths.to(device)[:, None]
        frames = functional.pad(frames[:, :span], (0, 0, 0, max(span - frames.shape[1], 0))) * real[..., None]
        blocks = frames.unfold(1, size.block + size.right, size.block).mT

        numbers = state.blocks_seen + torch.arange(count, device=device)[:, None]
        in_bank = numbers >= torch.arange(size.memory, 0, -1, device=device)
        in_left = numbers * size.block >= torch.arange(size.left, 0, -1, device=device)
        before = torch.cat([in_bank, in_left], dim=1).expand(len(frames), -1, -1)
        allowed = torch.cat([before, real.unfold(1, size.block + size.right, size.block)], dim=2)

        summaries, pasts = blocks[:, :, : size.block].mean(dim=2), []
        for number, layer in enumerate(self.layers):
            blocks, summaries, past = layer(blocks, summaries, allowed, state.pasts[number] if state.pasts else None)
            pasts.append(past)
        return self.norm(blocks[:, :, : size.block]).flatten(1, 2), State(state.blocks_seen + count, tuple(pasts))
