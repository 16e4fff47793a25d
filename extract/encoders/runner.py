"""Running an encoder over cuts: batches, threads, the precision check, and pooling onto the grid."""

from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import TracebackType

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from turnprobe.extract.encoders.precision import (
    PROMISED_COSINE,
    Caster,
    Precision,
    half_types,
    memory_explained,
    refine,
)
from turnprobe.extract.encoders.protocol import Encoder, States
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Ints, Timing, frame_at
from turnprobe.extract.parallel import map_ahead

CutAudio = tuple[int, Floats, float]  # a cut's row, its 16 kHz samples, and its seconds

_CPU_BATCH_SECONDS, _GPU_BATCH_SECONDS = 12, 480
_MOST_CPU_LANES = 8
_CHECKED_SECONDS = 45
_CHECKED_CUTS = (2, 4)
_FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Storage:
    """How states are stored."""

    own_rates: bool = False
    exact: bool = False  # in float32


class Runner:
    """On a CPU, several batches run at once on a core each, which beats sharing every matrix product."""

    def __init__(
        self,
        encoder: Encoder,
        layers: Sequence[str],
        device: torch.device,
        cores: int,
        storage: Storage | None = None,
        lanes: int = _MOST_CPU_LANES,
    ) -> None:
        self.encoder, self.layers, self.device, self._storage = encoder, layers, device, storage or Storage()
        with memory_explained("The model", device):
            self._caster = Caster(encoder, device)
        on_cpu = device.type == "cpu"
        self._lanes = min(cores, lanes) if on_cpu and self._caster.can_round else 1
        self._threads = cores // self._lanes if on_cpu else 1
        self._batch_seconds: float = _CPU_BATCH_SECONDS if on_cpu else _GPU_BATCH_SECONDS

    def __enter__(self) -> "Runner":
        self._threads_before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        self._pool = ThreadPoolExecutor(self._lanes)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._caster.release()
        torch.set_num_threads(self._threads_before)
        if isinstance(error, torch.OutOfMemoryError):
            with memory_explained("One cut", self.device):
                raise error

    def settle_precision(self, requested: str, first_cuts: Iterable[Floats]) -> tuple[Precision, float]:
        """Compare with the model's own library in float32. Return the precision chosen and its worst layer's cosine."""
        if not self._caster.can_round:
            return Precision(), 1.0
        sample = self._enough_of(first_cuts)
        self._caster.use(Precision(), as_library=True)
        references = list(self._pool.map(self._reference, sample))
        needed = self.encoder.layers[: max(map(self.encoder.layers.index, self.layers)) + 1]

        def cosines_at(precision: Precision) -> Floats:
            self._caster.use(precision)
            found = self._pool.map(lambda samples: self._states([samples], needed)[0], sample)
            by_cut = [
                [_cosine(states[layer], reference[layer]) for layer in needed]
                for states, reference in zip(found, references, strict=True)
            ]
            return np.array(by_cut)

        for dtype in half_types(self.device) if requested == "auto" else {requested} - {"float32"}:
            fragile = self.encoder.fragile_submodules if dtype == "bfloat16" else ()
            precision, cosine, good = refine(Precision(dtype, fragile), self.encoder, needed, cosines_at)
            if good or requested != "auto":
                return precision, cosine
        cosine = float(cosines_at(Precision()).mean(axis=0).min())
        if cosine < PROMISED_COSINE:
            raise UserError(
                f"This model's states differ from its own library's even in float32 (cosine {cosine:.4f}). "
                "Its weights may be broken; if not, turnprobe does not support its architecture."
            )
        return Precision(), cosine

    def encode(
        self, groups: Iterable[list[CutAudio]], wanted: Container[int] | None = None
    ) -> Iterator[tuple[int, dict[str, Floats]]]:
        """Yield each cut's row and its layers on the grid. Batches never cross groups.

        One with no `wanted` row is left out, and the others stay as they are, so that they round the same.
        """
        every = (batch for group in groups for batch in self._batches(group))
        batches = (batch for batch in every if wanted is None or any(row in wanted for row, _, _ in batch))
        for results in map_ahead(self._pool, self._encode_batch, batches, ahead=2 * self._lanes):
            yield from results

    def use(self, precision: Precision) -> None:
        self._caster.use(precision)

    def encode_one(self, samples: Floats, seconds: float) -> dict[str, Floats]:
        """Encode on the caller's thread, which needs no `with`."""
        return self._encode_batch([(0, samples, seconds)])[0][1]

    def exact_states(self, clips: Iterable[Floats]) -> list[States]:
        """Return each clip's frames in float32, at the layers' own rates."""
        self._caster.use(Precision())
        return list(self._pool.map(lambda samples: self._states([samples], self.layers)[0], clips))

    def _enough_of(self, cuts: Iterable[Floats]) -> list[Floats]:
        sample: list[Floats] = []
        for samples in cuts:
            sample.append(samples)
            if len(sample) >= _CHECKED_CUTS[0] and sum(map(self._cost, sample)) >= _CHECKED_SECONDS:
                break
            if len(sample) == _CHECKED_CUTS[1]:
                break
        return sample

    def _batches(self, group: list[CutAudio]) -> Iterator[list[CutAudio]]:
        """Batch cuts of like length, longest first."""
        waiting = sorted(group, key=lambda cut: -len(cut[1]))
        while waiting:
            size = max(int(self._batch_seconds // self._cost(waiting[0][1])), 1)
            yield waiting[:size]
            waiting = waiting[size:]

    def _cost(self, samples: Floats) -> float:
        return self.encoder.padded_seconds(len(samples) / SAMPLE_RATE)

    def _reference(self, samples: Floats) -> States:
        with torch.inference_mode():
            return {layer: states.clone() for layer, states in self.encoder.reference(samples).items()}

    def _states(self, batch: list[Floats], layers: Sequence[str]) -> list[States]:
        with self._caster.running():
            return self.encoder.states(batch, layers)

    def _encode_batch(self, batch: list[CutAudio]) -> list[tuple[int, dict[str, Floats]]]:
        try:
            found = self._states([samples for _, samples, _ in batch], self.layers)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            found, self._batch_seconds = None, self._cost(batch[0][1]) * (len(batch) // 2)
        if found is None:  # Outside the handler, which would keep the failed pass's memory alive.
            return self._encode_batch(batch[: len(batch) // 2]) + self._encode_batch(batch[len(batch) // 2 :])
        by_layer = self._placed(found, [seconds for _, _, seconds in batch])
        return [
            (row, {layer: by_cut[place] for layer, by_cut in by_layer.items()})
            for place, (row, _, _) in enumerate(batch)
        ]

    def _placed(self, found: list[States], seconds: list[float]) -> dict[str, list[Floats]]:
        """Put a whole batch on its grid on the device, and give float16 wherever the values fit it."""
        plans, pooled = {}, {}
        for layer in self.layers:
            timing, cuts = self.encoder.timing(layer), [states[layer] for states in found]
            if (key := (timing, *map(len, cuts))) not in plans:
                plans[key] = self._plan(timing, cuts, seconds)
            indices, weights, edges = plans[key]
            pooled[layer] = (torch.cat(cuts)[indices] * weights[..., None]).sum(dim=1), edges
        peaks = torch.stack([frames.abs().max() for frames, _ in pooled.values()]).tolist()
        if not np.isfinite(peaks).all():
            raise UserError(
                f"The encoder's states are not finite in {self._caster.precision}. "
                "Extract it again with --precision float32 --overwrite."
            )
        copies = {}
        for (layer, (frames, _)), peak in zip(pooled.items(), peaks, strict=True):
            stored = frames if self._storage.exact or peak > _FLOAT16_MAX else frames.half()
            copies[layer] = stored.to("cpu", non_blocking=True)
        if self.device.type != "cpu":  # The copies go to pinned memory, and all at once.
            torch.accelerator.synchronize(self.device)
        return {layer: np.split(frames.numpy(), pooled[layer][1]) for layer, frames in copies.items()}

    def _plan(self, timing: Timing, cuts: list[Tensor], seconds: list[float]) -> tuple[Tensor, Tensor, Ints]:
        """Return `Timing.members` for cuts laid end to end, and where each cut but the first begins."""
        plans = [
            (timing.own_grid(len(cut), length)[:, None], None)
            if self._storage.own_rates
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
        return torch.from_numpy(indices).to(cuts[0].device), torch.from_numpy(weights).to(cuts[0].device), edges[1:-1]


def _cosine(found: Tensor, reference: Tensor) -> float:
    if found.shape != reference.shape:
        return -1.0
    both_zero = ~(found.any(dim=1) | reference.any(dim=1))
    cosines = cosine_similarity(found.float(), reference, dim=1, eps=1e-20)
    return cosines.masked_fill(both_zero, 1.0).nan_to_num(-1.0).mean().item()
