"""Putting a batch's states on the cache's grid, on the device, and copying them back."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from turnprobe.extract.encoders.protocol import Encoder, States
from turnprobe.extract.frames import Floats, Ints, Timing, frame_at

_FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Storage:
    """How states are stored."""

    own_rates: bool = False
    exact: bool = False  # in float32


@dataclass(frozen=True)
class _Plan:
    """`Timing.members` for cuts laid end to end."""

    indices: Tensor
    weights: Tensor
    starts: Ints  # of each cut but the first

    @classmethod
    def of(cls, timing: Timing, cuts: list[Tensor], seconds: list[float], own_rate: bool) -> "_Plan":
        plans = [
            (timing.own_grid(len(cut), length)[:, None], None)
            if own_rate
            else timing.members(len(cut), frame_at(length))
            for cut, length in zip(cuts, seconds, strict=True)
        ]
        edges = np.cumsum([0, *(len(members) for members, _ in plans)])
        indices = np.zeros((edges[-1], max(members.shape[1] for members, _ in plans)), np.int64)
        weights, origin = np.zeros(indices.shape, np.float32), 0
        for cut, (members, shares), first in zip(cuts, plans, edges, strict=False):
            block = np.s_[first : first + len(members), : members.shape[1]]
            indices[block], weights[block] = origin + members, 1 if shares is None else shares
            origin += len(cut)
        device = cuts[0].device
        return cls(torch.from_numpy(indices).to(device), torch.from_numpy(weights).to(device), edges[1:-1])

    def pooled(self, cuts: list[Tensor]) -> Tensor:
        return (torch.cat(cuts)[self.indices] * self.weights[..., None]).sum(dim=1)


def on_grid(encoder: Encoder, found: list[States], seconds: list[float], storage: Storage) -> list[dict[str, Floats]]:
    """Return each cut's layers, in float16 wherever they fit it. Raise `FloatingPointError` unless all are finite.

    The device holds one pooled layer at a time.
    """
    layers = {layer: [states[layer] for states in found] for layer in found[0]}
    shared: dict[tuple[object, ...], _Plan] = {}
    plans, copies, peaks = {}, {}, []
    for layer, cuts in layers.items():
        if (key := (encoder.timing(layer), *map(len, cuts))) not in shared:
            shared[key] = _Plan.of(encoder.timing(layer), cuts, seconds, storage.own_rates)
        plans[layer] = shared[key]
        frames = plans[layer].pooled(cuts)
        peaks.append(frames.abs().max())
        # Only CUDA copies into pinned memory, which makes it safe not to wait. Reading the peaks waits for all.
        copies[layer] = (frames if storage.exact else frames.half()).to("cpu", non_blocking=frames.is_cuda)
    for layer, peak in zip(layers, torch.stack(peaks).tolist(), strict=True):
        if not np.isfinite(peak):
            raise FloatingPointError(layer)
        if peak > _FLOAT16_MAX:
            copies[layer] = plans[layer].pooled(layers[layer]).cpu()
    by_layer = [np.split(copies[layer].numpy(), plans[layer].starts) for layer in layers]
    return [dict(zip(layers, of_cut, strict=True)) for of_cut in zip(*by_layer, strict=True)]
