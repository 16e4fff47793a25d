"""Running an encoder over cuts: batches, threads, the precision check, and pooling onto the grid."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from turnprobe.extract.encoders.precision import PROMISED_COSINE, Caster, Precision, half_types, refine
from turnprobe.extract.encoders.protocol import Encoder, States
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats
from turnprobe.extract.parallel import map_ahead

Job = tuple[int, Floats, int]  # a cut's row, its 16 kHz samples, and its length on the grid

_CPU_BATCH_SECONDS, _GPU_BATCH_SECONDS = 12, 480
_MOST_CPU_LANES = 8
_CHECKED_SECONDS = 45
_CHECKED_CUTS = (2, 4)
_FLOAT16_MAX = float(np.finfo(np.float16).max)


class Runner:
    """On a CPU, several batches run at once on a core each, which beats sharing every matrix product."""

    def __init__(self, encoder: Encoder, layers: Sequence[str], device: torch.device, cores: int) -> None:
        self.encoder, self.layers, self.device = encoder, layers, device
        self._caster = Caster(encoder, device)
        on_cpu = device.type == "cpu"
        self._lanes = min(cores, _MOST_CPU_LANES) if on_cpu and self._caster.can_round else 1
        self._threads = cores // self._lanes if on_cpu else 1
        self._batch_seconds = _CPU_BATCH_SECONDS if on_cpu else _GPU_BATCH_SECONDS

    def __enter__(self) -> "Runner":
        self._threads_before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        self._pool = ThreadPoolExecutor(self._lanes)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads_before)

    def settle_precision(self, requested: str, first_cuts: Iterable[Floats]) -> tuple[Precision, float]:
        """Compare with the model's own library in float32. Return the precision chosen and its worst layer's cosine."""
        if not self._caster.can_round:
            return Precision(), 1.0
        sample = self._enough_of(first_cuts)
        self._caster.use(Precision())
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
            fragile = self.encoder.fragile_parts if dtype == "bfloat16" else ()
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

    def encode(self, groups: Iterable[list[Job]]) -> Iterator[tuple[int, dict[str, Floats]]]:
        """Yield each cut's row and its layers on the grid. Batches never cross groups."""
        batches = (batch for group in groups for batch in self._batches(group))
        for results in map_ahead(self._pool, self._encode_batch, batches, ahead=2 * self._lanes):
            yield from results

    def use(self, precision: Precision) -> None:
        self._caster.use(precision)

    def encode_one(self, samples: Floats, grid_frames: int) -> dict[str, Floats]:
        """Encode on the caller's thread, which needs no `with`."""
        return self._encode_batch([(0, samples, grid_frames)])[0][1]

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

    def _batches(self, group: list[Job]) -> Iterator[list[Job]]:
        """Batch cuts of like length, longest first."""
        waiting = sorted(group, key=lambda job: -len(job[1]))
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

    def _encode_batch(self, batch: list[Job]) -> list[tuple[int, dict[str, Floats]]]:
        try:
            found = self._states([samples for _, samples, _ in batch], self.layers)
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise UserError(f"One cut does not fit in {self.device}. Free it, or pass --device cpu.") from error
            found = None
        if found is None:  # Outside the handler, which would keep the failed pass's memory alive.
            return self._encode_batch(batch[: len(batch) // 2]) + self._encode_batch(batch[len(batch) // 2 :])
        return [(row, self._on_grid(states, frames)) for (row, _, frames), states in zip(batch, found, strict=True)]

    def _on_grid(self, states: States, grid_frames: int) -> dict[str, Floats]:
        """Pool on the device, and give float16 wherever the values fit it."""
        members = {}
        pooled = {}
        for layer, frames in states.items():
            timing = self.encoder.timing(layer)
            if timing not in members:
                members[timing] = [
                    torch.from_numpy(a).to(frames.device) for a in timing.members(len(frames), grid_frames)
                ]
            indices, weights = members[timing]
            pooled[layer] = (frames[indices] * weights[..., None]).sum(dim=1)
        peaks = [float(frames.abs().max()) for frames in pooled.values()]
        if not np.isfinite(peaks).all():
            raise UserError(
                f"The encoder's states are not finite in {self._caster.precision}. "
                "Extract it again with --precision float32 --overwrite."
            )
        return {
            layer: (frames.half() if peak <= _FLOAT16_MAX else frames).cpu().numpy()
            for (layer, frames), peak in zip(pooled.items(), peaks, strict=True)
        }


def _cosine(found: Tensor, reference: Tensor) -> float:
    if found.shape != reference.shape:
        return -1.0
    both_zero = ~(found.any(dim=1) | reference.any(dim=1))
    cosines = cosine_similarity(found.float(), reference, dim=1, eps=1e-20)
    return cosines.masked_fill(both_zero, 1.0).nan_to_num(-1.0).mean().item()
