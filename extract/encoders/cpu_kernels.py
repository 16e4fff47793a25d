"""oneDNN layers whose weights are laid out once. torch's eager layers lay them out again in every call."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

AVAILABLE = torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))

_TYPICAL_ROWS = 512


def packed_linear(linear: nn.Linear) -> Callable[[Tensor], Tensor]:
    weight, bias = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_ROWS), linear.bias
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows.to(weight.dtype), weight, bias, "none", [], "")


def packed_convolution_and_gelu(conv: nn.Conv1d) -> Callable[[Tensor], Tensor]:
    """Take and give (frames, channels)."""
    layout = ([0, 0], [1, *conv.stride], [1, 1], 1)
    typical = [1, conv.in_channels, 1, _TYPICAL_ROWS]
    weight = torch.ops.mkldnn._reorder_convolution_weight(conv.weight[:, :, None].contiguous(), *layout, typical)

    def run(frames: Tensor) -> Tensor:
        image = frames.T[None, :, None]
        return torch.ops.mkldnn._convolution_pointwise(image, weight, conv.bias, *layout, "gelu", [], "none")[0, :, 0].T

    return run
