"""Layers that several of the models use."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


def working_type(frames: Tensor) -> Tensor:
    """Bring cached frames to the type that matrix products run in."""
    device = frames.device.type
    return frames.to(torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32)


class Standardiser(nn.Module):
    """Fixed centring and scaling, measured on training frames. It has nothing to learn."""

    mean: Tensor
    scale: Tensor

    def __init__(self, dims: int, by_column: bool = False) -> None:
        super().__init__()
        self.by_column = by_column
        self.register_buffer("mean", torch.zeros(dims))
        self.register_buffer("scale", torch.ones(dims))

    def fit(self, cuts: Iterable[Tensor]) -> None:
        frames = torch.cat(list(cuts)).float()
        self.mean.copy_(frames.nanmean(dim=0).nan_to_num())
        variance = (frames - self.mean).square().nanmean(dim=0)
        variance = variance if self.by_column else variance.mean()
        self.scale.copy_(torch.where(variance > 1e-20, variance.rsqrt(), 1.0))

    def forward(self, frames: Tensor) -> Tensor:
        return torch.addcmul(-self.mean * self.scale, frames, self.scale)


class Bidirectional(nn.Module):
    """Recurrent layers whose backward direction starts at each cut's own last frame.

    torch's packed sequences give the same numbers, but fall back to a slow loop on a CPU.
    """

    def __init__(self, kind: type[nn.LSTM | nn.GRU], dims: int, hidden: int, layers: int, dropout: float = 0) -> None:
        super().__init__()
        widths = [dims] + [2 * hidden] * (layers - 1)
        self.ahead = nn.ModuleList(kind(width, hidden, batch_first=True) for width in widths)
        self.back = nn.ModuleList(kind(width, hidden, batch_first=True) for width in widths)
        self.dropout = nn.Dropout(dropout)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        cuts, count = frames.shape[:2]
        order = (lengths[:, None] - 1 - torch.arange(count)) % count + count * torch.arange(cuts)[:, None]
        order = order.flatten().to(frames.device)

        def reverse(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, order).unflatten(0, (cuts, count))

        for ahead, back in zip(self.ahead, self.back, strict=True):
            frames = self.dropout(torch.cat([_recur(ahead, frames), reverse(_recur(back, reverse(frames)))], dim=-1))
        return frames


def _recur(layer: nn.Module, frames: Tensor) -> Tensor:
    if not frames.is_cuda:
        return layer(frames)[0]
    # Under any autocast cuDNN takes float16, whose small gradients vanish when the loss is not scaled.
    with torch.autocast("cuda", enabled=False):
        return layer(frames.float())[0]
