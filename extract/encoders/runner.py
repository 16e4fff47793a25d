"""Running an encoder over cuts: batches, threads, and what to do when a batch overflows or does not fit."""

import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from turnprobe.extract.devices import is_out_of_memory, memory_explained, torch_threads
from turnprobe.extract.encoders.pooling import Storage, on_grid
from turnprobe.extract.encoders.precision import Caster, Precision
from turnprobe.extract.encoders.protocol import Encoder, Resumable, States
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats
from turnprobe.extract.parallel import map_ahead

CutAudio = tuple[int, Floats, float]  # a cut's row, its samples at the encoder's rate, and its seconds

_CPU_BATCH_SECONDS, _GPU_BATCH_SECONDS = 12, 480
_MOST_CPU_LANES = 8


class Runner:
    """On a CPU, several batches run at once on a core each, which beats sharing every matrix product.

    The model goes to the device when a precision is put to `use`.
    """

    def __init__(
        self,
        encoder: Encoder,
        layers: Sequence[str],
        device: torch.device,
        cores: int,
        storage: Storage | None = None,
        lanes: int = _MOST_CPU_LANES,
    ) -> None:
        self.encoder, self.layers, self.device, self.cores = encoder, layers, device, cores
        self.storage, self._caster = storage or Storage(), Caster(encoder, device)
        self.can_round = self._caster.can_round
        on_cpu = device.type == "cpu"
        self._lanes = min(cores, lanes) if on_cpu and self.can_round else 1
        self._threads = cores // self._lanes if on_cpu else 1
        self._batch_seconds: float = _CPU_BATCH_SECONDS if on_cpu else _GPU_BATCH_SECONDS
        self._free_lanes, self._taking_lanes = threading.Semaphore(self._lanes), threading.Lock()

    def __enter__(self) -> "Runner":
        self._entered = ExitStack()
        self._entered.enter_context(memory_explained("One cut", self.device))
        self._entered.enter_context(torch_threads(self._threads))
        self._entered.callback(self.release)
        self._pool = ThreadPoolExecutor(self._lanes)
        self._entered.callback(self._pool.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *raised: Any) -> None:
        self._entered.__exit__(*raised)

    def use(self, precision: Precision) -> None:
        with memory_explained("The model", self.device):
            self._caster.use(precision)

    def release(self) -> None:
        """Leave the model as its library made it: in float32, on the CPU."""
        self._caster.release()

    def encode(
        self, groups: Iterable[list[CutAudio]], wanted: Container[int] | None = None
    ) -> Iterator[tuple[int, dict[str, Floats]]]:
        """Yield each cut's row and its layers on the grid. Batches never cross groups.

        One with no `wanted` row is left out, and the others stay as they are, so that they round the same.
        """
        every = (batch for group in groups for batch in self._batches(group))
        batches = (batch for batch in every if wanted is None or any(row in wanted for row, _, _ in batch))
        for results in map_ahead(self._pool, self._encode_finitely, batches, ahead=2 * self._lanes):
            yield from results

    def encode_one(self, samples: Floats, seconds: float) -> dict[str, Floats]:
        """Encode on the caller's thread, which needs no `with`."""
        return self._encode_finitely([(0, samples, seconds)])[0][1]

    def encode_batch(self, batch: Sequence[CutAudio], layers: Sequence[str]) -> list[dict[str, Floats]]:
        """Encode cuts together, or in halves if they do not fit. Raise `FloatingPointError` unless all is finite."""
        _, samples, seconds = map(list, zip(*batch, strict=True))
        try:
            return on_grid(self.encoder, self._states(samples, layers), seconds, self.storage)
        except RuntimeError as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
        # Outside the handler, which would keep the failed pass's memory alive.
        half = len(batch) // 2
        self._batch_seconds = min(self._batch_seconds, half * max(map(self._cost, samples)))
        return self.encode_batch(batch[:half], layers) + self.encode_batch(batch[half:], layers)

    def resume(self, samples: Floats, memory: Any) -> dict[str, Floats]:
        """Return the frames of audio that follows what `memory` has heard."""
        assert isinstance(self.encoder, Resumable)
        with self._caster.running():
            states = self.encoder.resume(samples, self.layers, memory)
        try:
            return on_grid(self.encoder, [states], [len(samples) / self.encoder.sample_rate], self.storage)[0]
        except FloatingPointError as error:  # The memory is spoilt too, so the audio cannot simply be done again.
            raise UserError(
                f"The encoder's layer {error} is not finite in {self._caster.precision}. Pass --device cpu."
            ) from error

    def exact_states(self, clips: Iterable[Floats]) -> list[States]:
        """Return each clip's frames in float32, at the layers' own rates."""
        self.use(Precision())
        return list(self._pool.map(lambda samples: self._states([samples], self.layers)[0], clips))

    def _batches(self, group: list[CutAudio]) -> Iterator[list[CutAudio]]:
        """Batch cuts of like length, longest first."""
        waiting = sorted(group, key=lambda cut: -len(cut[1]))
        while waiting:
            size = max(int(self._batch_seconds // self._cost(waiting[0][1])), 1)
            yield waiting[:size]
            waiting = waiting[size:]

    def _cost(self, samples: Floats) -> float:
        return self.encoder.padded_seconds(len(samples) / self.encoder.sample_rate)

    def _states(self, batch: list[Floats], layers: Sequence[str]) -> list[States]:
        with self._caster.running():
            return self.encoder.states(batch, layers)

    def _encode_finitely(self, batch: list[CutAudio]) -> list[tuple[int, dict[str, Floats]]]:
        """A batch that overflows in half precision is done again in float32."""
        rows = [row for row, _, _ in batch]
        with self._holding_lanes(1), suppress(FloatingPointError):
            return list(zip(rows, self.encode_batch(batch, self.layers), strict=True))
        with self._holding_lanes(self._lanes):  # They share the model's weights.
            precision = self._caster.precision
            self.use(Precision(padding_step=precision.padding_step))
            try:
                return list(zip(rows, self.encode_batch(batch, self.layers), strict=True))
            except FloatingPointError as error:
                raise UserError(
                    f"The encoder's layer {error} is not finite, even in float32. Check its weights."
                ) from error
            finally:
                self.use(precision)

    @contextmanager
    def _holding_lanes(self, count: int) -> Iterator[None]:
        with self._taking_lanes:
            for _ in range(count):
                self._free_lanes.acquire()
        try:
            yield
        finally:
            self._free_lanes.release(count)
