"""Filling a cache: worker processes decode and compute prosody while the encoder runs."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from loky import get_reusable_executor

from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.writer import LayerOverflowError, LayerWriter, create_layer
from turnprobe.extract.frames import Floats
from turnprobe.extract.parallel import Progress, follow_parent, map_ahead
from turnprobe.extract.preparation import CutToPrepare, Prepared, prepare
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.pipelines.console import progress, say
from turnprobe.pipelines.run.audio import AudioOf

if TYPE_CHECKING:
    from turnprobe.extract.encoders.precision import Precision
    from turnprobe.extract.encoders.protocol import Encoder
    from turnprobe.extract.encoders.runner import Runner, Storage

Writers = dict[str, LayerWriter]

# Cuts are batched within fixed groups, so a resumed or shared-out run rounds exactly as an undisturbed one.
GROUP_CUTS = 64

_CHECKED_CUTS = 4
_MOST_WORKERS = 16
_ENCODER_CORES_PER_WORKER = 4
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Task:
    """An encoder's work, as any machine could take it up."""

    stream: str
    settings: dict[str, Any]
    layers: list[str]
    form: "Storage"
    device: str | None

    def runner(self, encoder: "Encoder", cores: int) -> "Runner":
        from turnprobe.extract.encoders.precision import choose_device
        from turnprobe.extract.encoders.runner import Runner

        return Runner(encoder, self.layers, choose_device(self.device), cores, self.form)


@dataclass(frozen=True)
class ChosenPrecision:
    precision: "Precision"
    cosine: float
    device: str


class Filler:
    """Fills the `base` streams, and any running task's. Of each cut's encoder states it keeps the frames `kept`."""

    def __init__(
        self, cache: Cache, audio_of: AudioOf, cores: int, base: Collection[str], kept: slice = slice(None)
    ) -> None:
        self.cache, self.audio_of, self.cores, self.base, self._kept = cache, audio_of, cores, base, kept
        self.cuts = cache.cuts.to_dict("records")
        self.title = ""
        self.progress: Progress = progress
        self.task: Task | None = None
        self._runner: Runner | None = None
        self._pitch = PitchRange(**cache.attributes.get("pitch_range", {}))
        self._workers = 0

    @contextmanager
    def running(self, task: Task, encoder: "Encoder") -> Iterator[ChosenPrecision]:
        """Let `fill` write this task's layers too, in the precision that is yielded."""
        with self.using(task, task.runner(encoder, self.cores)):
            yield self.settle()

    @contextmanager
    def using(self, task: Task, runner: "Runner") -> Iterator[None]:
        self._start_workers(beside_cpu_encoder=runner.device.type == "cpu")
        self.task, self._runner = task, runner
        try:
            with runner:
                yield
        finally:
            self.task = self._runner = None

    def settle(self) -> ChosenPrecision:
        assert self.task and self._runner
        found = self._runner.settle_precision(self.task.settings["requested_precision"], self.first_cuts())
        return ChosenPrecision(*found, str(self._runner.device))

    def first_rows(self) -> list[int]:
        """Return the cuts that an encoder is checked on, by different speakers as far as they go."""
        return self.cache.cuts.groupby("speaker").cumcount().sort_values(kind="stable").index[:_CHECKED_CUTS].tolist()

    def first_cuts(self) -> Iterator[Floats]:
        return (prepare([self._order(row, ())])[0].samples for row in self.first_rows())

    def fill(self) -> None:
        """Write whatever is missing."""
        while True:
            try:
                self.fill_rows(range(len(self.cuts)))
                return
            except LayerOverflowError as overflow:
                stream, layer = overflow.args
                say(f"Layer {layer} of {stream} holds values too large for float16, so it starts again in float32.")
                create_layer(self.cache, stream, layer, self.cache.stored(stream, layer).dims, "float32")

    def writers(self, rows: range, marks: bool = True) -> tuple[Writers, Writers]:
        """Return a writer for each base stream and each of the task's layers, of the shards that begin in `rows`."""
        base = {name: LayerWriter(self.cache, name, "0", rows, marks) for name in self.base}
        if self.task is None:
            return base, {}
        return base, {own: LayerWriter(self.cache, self.task.stream, own, rows, marks) for own in self.task.layers}

    def needed_cuts(self, base: Writers, states: Writers) -> set[int]:
        """Return the rows that the task needs, or without one, that the base streams need."""
        return {row for writer in (states or base).values() for row in writer.wanted_cuts()}

    def groups(self, rows: Iterable[int]) -> list[range]:
        starts = {row - row % GROUP_CUTS for row in rows}
        return [range(start, min(start + GROUP_CUTS, len(self.cuts))) for start in sorted(starts)]

    def counting(self, total: int) -> Any:
        return self.progress(self.title + (self.task.stream if self.task else " and ".join(list(self.base)[:2])), total)

    def fill_rows(self, rows: range, marks: bool = True) -> dict[tuple[str, str], list[int]]:
        """Return the shards written, by stream and layer. Without `marks`, recording them is left to the caller."""
        base, states = self.writers(rows, marks)
        wanted = {name: writer.wanted_cuts() for name, writer in base.items()}
        writers = [*base.values(), *states.values()]
        if not (needed := self.needed_cuts(base, states)):
            return {}
        groups = self.groups(needed)
        orders = ([self._order(row, [name for name in base if row in wanted[name]]) for row in own] for own in groups)

        def storing_base(prepared: Iterable[list[Prepared]]) -> Iterator[list[Prepared]]:
            for group in prepared:
                for cut in group:
                    for name, frames in cut.streams.items():
                        base[name].add(cut.order.row, frames)
                yield group

        self._start_workers()
        prepared = storing_base(map_ahead(self._pool, prepare, orders, ahead=self._workers))
        with ExitStack() as stack:
            advance = stack.enter_context(self.counting(len(needed)))
            for writer in writers:
                stack.enter_context(writer)
            if self._runner is None:
                for group in prepared:
                    advance(sum(cut.order.row in needed for cut in group))
            else:
                jobs = ([(cut.order.row, cut.samples, cut.order.seconds) for cut in group] for group in prepared)
                for row, layers in self._runner.encode(jobs, needed):
                    for layer, frames in layers.items():
                        states[layer].add(row, frames[self._kept])
                    advance(row in needed)
        return {(writer.stream, writer.layer): writer.written for writer in writers}

    def _start_workers(self, beside_cpu_encoder: bool = False) -> None:
        if not self._workers:
            wanted = -(-self.cores // _ENCODER_CORES_PER_WORKER) if beside_cpu_encoder else self.cores
            self._workers = min(wanted, _MOST_WORKERS, -(-len(self.cuts) // GROUP_CUTS))
            self._pool = get_reusable_executor(
                self._workers, timeout=60, env=_ONE_THREAD, initializer=follow_parent, initargs=(os.getpid(),)
            )
            self._pool.submit(prepare, [])  # A worker gets through its imports while the model is checked.

    def _order(self, row: int, streams: Iterable[str]) -> CutToPrepare:
        cut, own_rates = self.cuts[row], self.cache.task == ASR
        place = (self.audio_of(cut).absolute(), cut["channel"], cut["start"], cut["end"])
        return CutToPrepare(row, *place, tuple(streams), self._pitch, own_rates)
