"""Writing a cache's streams: worker processes decode and compute prosody while the encoder runs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from turnprobe.extract.audio import Audio
from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Stream
from turnprobe.extract.cache.writer import LayerWriter
from turnprobe.extract.frames import SAMPLE_RATE
from turnprobe.extract.parallel import Progress, map_ahead, no_progress, process_pool
from turnprobe.extract.preparation import CutToPrepare, Prepared, prepare
from turnprobe.extract.prosody.names import PitchRange

if TYPE_CHECKING:
    from turnprobe.extract.encoders.pooling import Storage
    from turnprobe.extract.encoders.precision import Precision
    from turnprobe.extract.encoders.protocol import Encoder
    from turnprobe.extract.encoders.runner import CutAudio, Runner

AudioOf = Callable[[Mapping[Any, Any]], Audio]  # from a row of the cuts
Writers = dict[str, LayerWriter]
Written = dict[tuple[str, str], list[int]]  # shards, by stream and layer

# Cuts are batched within fixed groups, so a resumed or shared-out run rounds exactly as an undisturbed one.
GROUP_CUTS = 64

_CHECKED_CUTS = 8
_MOST_WORKERS = 16
_ENCODER_CORES_PER_WORKER = 4
_FBANK_ROUNDING = 0.05  # in log energy: far above another machine's rounding, and far below any edit


@dataclass(frozen=True)
class EncoderWork:
    """An encoder's work, as any machine could take it up."""

    stream: Stream
    layers: list[str]
    storage: "Storage"
    device: str | None

    def runner(self, encoder: "Encoder", cores: int) -> "Runner":
        from turnprobe.extract.devices import choose_device
        from turnprobe.extract.encoders.runner import Runner

        return Runner(encoder, self.layers, choose_device(self.device), cores, self.storage)


@dataclass(frozen=True)
class ChosenPrecision:
    precision: "Precision"
    cosine: float | None
    device: str


@dataclass(frozen=True)
class WritePlan:
    """One pass over the cuts: it writes what is missing of the `base` streams, and of `work`'s layers."""

    cache: Cache
    audio_of: AudioOf
    base: Collection[str] = ()
    work: EncoderWork | None = None
    kept_frames: slice = field(default_factory=lambda: slice(None))  # of each cut's encoder states
    purpose: str = ""  # what these cuts are, if not the run's own

    @cached_property
    def cuts(self) -> list[dict[Any, Any]]:
        return self.cache.cuts.to_dict("records")

    @property
    def title(self) -> str:
        streams = self.work.stream.name if self.work else " and ".join(list(self.base)[:2])
        return f"{self.purpose} of {streams}" if self.purpose else streams

    def checked_rows(self) -> list[int]:
        """Return the cuts that an encoder is checked on, by different speakers as far as they go."""
        return self.cache.cuts.groupby("speaker").cumcount().sort_values(kind="stable").index[:_CHECKED_CUTS].tolist()

    def checked_cuts(self, encoder_rate: int) -> Iterator["CutAudio"]:
        for row in self.checked_rows():
            (cut,) = prepare([self.to_prepare(row, (), encoder_rate)])
            yield row, cut.samples, cut.order.seconds

    def choose_precision(self, runner: "Runner") -> ChosenPrecision:
        from turnprobe.extract.encoders.precision import Precision
        from turnprobe.extract.encoders.settling import settle_precision

        assert self.work
        stream = self.work.stream
        began = Precision(padding_step=stream.padding_step) if stream.precision else None
        cuts = self.checked_cuts(runner.encoder.sample_rate)
        precision, cosine = settle_precision(runner, stream.requested_precision, cuts, began)
        return ChosenPrecision(precision, cosine, str(runner.device))

    def writers(self, rows: range, marks: bool = True) -> tuple[Writers, Writers]:
        """Return a writer for each base stream and each of the encoder's layers, of the shards that begin in `rows`."""
        base = {name: LayerWriter(self.cache, name, "0", rows, marks) for name in self.base}
        if self.work is None:
            return base, {}
        stream = self.work.stream.name
        return base, {layer: LayerWriter(self.cache, stream, layer, rows, marks) for layer in self.work.layers}

    def groups(self, rows: Iterable[int]) -> list[range]:
        starts = {row - row % GROUP_CUTS for row in rows}
        return [range(start, min(start + GROUP_CUTS, len(self.cuts))) for start in sorted(starts)]

    def to_prepare(self, row: int, streams: Iterable[str], encoder_rate: int = SAMPLE_RATE) -> CutToPrepare:
        cut, pitch = self.cuts[row], PitchRange(**self.cache.attributes.get("pitch_range", {}))
        place = (self.audio_of(cut).absolute(), cut["channel"], cut["start"], cut["end"])
        return CutToPrepare(row, *place, tuple(streams), pitch, self.cache.task == ASR, encoder_rate)


def needed_rows(base: Writers, states: Writers) -> set[int]:
    """Return the rows that the encoder needs, or without one, that the base streams need."""
    return {row for writer in (states or base).values() for row in writer.wanted_cuts()}


class StreamWriter:
    """Carries out plans on this machine."""

    def __init__(self, cores: int, progress: Progress = no_progress) -> None:
        self._cores, self._progress = cores, progress
        self._workers = 0

    def write_base(self, plan: WritePlan) -> None:
        self.write_rows(plan, range(len(plan.cuts)))

    def write_encoder(self, plan: WritePlan, encoder: "Encoder", begin: Callable[[ChosenPrecision], object]) -> None:
        """`begin` is told the precision, and makes the arrays."""
        assert plan.work
        runner = plan.work.runner(encoder, self._cores)
        self._start_workers(plan, runner)
        with runner:
            begin(plan.choose_precision(runner))
            self.write_rows(plan, range(len(plan.cuts)), runner)

    def write_rows(self, plan: WritePlan, rows: range, runner: "Runner | None" = None, marks: bool = True) -> Written:
        """Write the shards that begin in `rows`. Without `marks`, recording them as done is left to the caller."""
        base, states = plan.writers(rows, marks)
        if not (needed := needed_rows(base, states)):
            return {}
        wanted = {name: writer.wanted_cuts() for name, writer in base.items()}
        rate = runner.encoder.sample_rate if runner else SAMPLE_RATE
        to_prepare = (
            [plan.to_prepare(row, [name for name in base if row in wanted[name]], rate) for row in group]
            for group in plan.groups(needed)
        )

        def storing_base(prepared: Iterable[list[Prepared]]) -> Iterator[list[Prepared]]:
            for group in prepared:
                for cut in group:
                    for name, frames in cut.streams.items():
                        base[name].add(cut.order.row, frames)
                yield group

        self._start_workers(plan, runner)
        prepared = storing_base(map_ahead(self._pool, prepare, to_prepare, ahead=self._workers))
        writers = [*base.values(), *states.values()]
        with ExitStack() as stack:
            advance = stack.enter_context(self._progress(plan.title, len(needed)))
            for writer in writers:
                stack.enter_context(writer)
            if runner is None:
                for group in prepared:
                    advance(sum(cut.order.row in needed for cut in group))
            else:
                heard = ([(cut.order.row, cut.samples, cut.order.seconds) for cut in group] for group in prepared)
                for row, layers in runner.encode(heard, needed):
                    for layer, frames in layers.items():
                        states[layer].add(row, frames[plan.kept_frames])
                    advance(row in needed)
        return {(writer.stream, writer.layer): writer.written for writer in writers}

    def _start_workers(self, plan: WritePlan, runner: "Runner | None") -> None:
        if self._workers:
            return
        beside_encoder = runner is not None and runner.device.type == "cpu"
        wanted = -(-self._cores // _ENCODER_CORES_PER_WORKER) if beside_encoder else self._cores
        self._workers = min(wanted, _MOST_WORKERS, -(-len(plan.cuts) // GROUP_CUTS))
        self._pool = process_pool(self._workers, one_thread_each=True)
        self._pool.submit(prepare, [])  # A worker gets through its imports while the model is checked.


def audio_gives_cached_fbank(cache: Cache, audio_of: AudioOf) -> bool:
    """Tell whether this is the audio that a cache was made from, where it records no digest of it."""
    plan, stored = WritePlan(cache, audio_of), cache.stored("fbank", "0")
    for row in range(len(plan.cuts)):
        (cut,) = prepare([plan.to_prepare(row, ["fbank"])])
        if np.abs(cut.streams["fbank"] - stored.cut(row)).mean(axis=1).max() > _FBANK_ROUNDING:
            return False
    return True
