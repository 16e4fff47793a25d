"""From cached cuts to padded batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from turnprobe.extract.frames import Ints

Inputs = dict[str, Tensor]  # of one cut, each (frames, dims). The first sets the frame rate.

# Few distinct shapes keep the kernel caches small.
_PADDED_TO = 16
_LENGTH_JITTER = 0.1


@dataclass(frozen=True)
class Batch:
    inputs: Inputs  # each (cuts, frames, dims), padded with zeros
    lengths: Tensor  # stays on the CPU
    texts: Sequence[str] = field(default_factory=list)

    @classmethod
    def of(cls, cuts: Sequence[Mapping[str, Tensor]], texts: Sequence[str] = (), pinned: bool = False) -> "Batch":
        """Resample every input to the frames of the first."""
        lengths = [len(next(iter(cut.values()))) for cut in cuts]
        longest = -(-max(lengths) // _PADDED_TO) * _PADDED_TO
        inputs = {}
        for name, first in cuts[0].items():
            inputs[name] = torch.empty(len(cuts), longest, first.shape[1], dtype=first.dtype, pin_memory=pinned)
            for padded, cut, length in zip(inputs[name], cuts, lengths, strict=True):
                padded[:length], padded[length:] = resample(cut[name], length), 0
        return cls(inputs, torch.tensor(lengths), texts)

    def to(self, device: torch.device) -> "Batch":
        """CUDA is done with pageable memory when a copy returns. MPS may read it after it is freed, so it waits."""
        queued = device.type == "cuda"
        return replace(self, inputs={name: rows.to(device, non_blocking=queued) for name, rows in self.inputs.items()})

    def real(self) -> Tensor:
        """Return (cuts, frames): which frames are not padding."""
        first = next(iter(self.inputs.values()))
        return (torch.arange(first.shape[1]) < self.lengths[:, None]).to(first.device)


def resample(frames: Tensor, length: int) -> Tensor:
    """Interpolate (frames, dims) linearly, so that both span the same time."""
    if len(frames) == length:
        return frames
    return functional.interpolate(frames.T[None].float(), length, mode="linear")[0].T


def bucketed(rows: Ints, lengths: Ints, size: int, rng: Generator | None = None) -> list[list[int]]:
    """Batch cuts of like length. With `rng`, each call gives other batches in another order."""
    jitter = rng.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, len(rows)) if rng else 1
    ordered = rows[np.argsort(-lengths[rows] * jitter, kind="stable")].tolist()
    batches = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    return [batches[place] for place in rng.permutation(len(batches))] if rng else batches


def partners(rows: Ints) -> dict[int, int]:
    """Pair each cut with the one half the set further on."""
    return dict(zip(rows.tolist(), np.roll(rows, -(len(rows) // 2)).tolist(), strict=True))
