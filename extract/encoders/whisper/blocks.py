"""One of Whisper's transformer blocks, in two steps, so that keys and values can be filled in between them."""

from typing import Any

import torch
from torch import Tensor

from turnprobe.extract.encoders import cpu_kernels


def project(block: Any, hidden: Tensor, queries: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the first positions' queries, and all keys and values, each (cuts, positions, dims)."""
    attention = block.self_attn
    normed = block.self_attn_layer_norm(hidden).to(attention.q_proj.weight.dtype)
    return attention.q_proj(normed[:, :queries]), attention.k_proj(normed), attention.v_proj(normed)


def by_head(block: Any, projected: Tensor) -> Tensor:
    return projected.unflatten(-1, (block.self_attn.num_heads, -1)).transpose(1, 2)


def finish(block: Any, hidden: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Return the block's output at the positions that have a query."""
    with torch.autocast(hidden.device.type, enabled=False):
        attended = cpu_kernels.attend(*(by_head(block, projected) for projected in (query, key, value)))
    hidden = hidden[:, : query.shape[1]] + block.self_attn.out_proj(attended.transpose(1, 2).flatten(2))
    return hidden + block.fc2(block.activation_fn(block.fc1(block.final_layer_norm(hidden))))
