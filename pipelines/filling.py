"""Filling a cache: worker processes decode and compute prosody while the encoder runs."""

from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING

from loky import get_reusable_executor

from turnprobe.extract.cache import Cache
from turnprobe.extract.cache_writer import LayerOverflowError, LayerWriter, create_layer
from turnprobe.extract.frames import Floats
from turnprobe.extract.layout import ASR
from turnprobe.extract.parallel import map_ahead
from turnprobe.extract.preparation import Order, Prepared, prepare, warm_up
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.pipelines.console import progress, say
from turnprobe.pipelines.run_audio import AudioOf

if TYPE_CHECKING:
    from turnprobe.extract.encoders.runner import Runner

# Cuts are batched within fixed groups, so a resumed run rounds exactly as an undisturbed one.
_GROUP_CUTS = 64
_MOST_WORKERS = 12
_ENCODER_CORES_PER_WORKER = 4
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Filler:
    """Fills the `base` streams, and then any runner's. Of each cut's encoder states it keeps the frames `kept`."""

    def __init__(
        self, cache: Cache, audio_of: AudioOf, cores: int, base: Collection[str], kept: slice = slice(None)
    ) -> None:
        self.cache, self.cores, self.base, self._kept = cache, cores, base, kept
        self._audio_of = audio_of
        self._cuts = cache.cuts.to_dict("records")
        self.title = ""
        self._pitch = PitchRange(**cache.attributes.get("pitch_range", {}))
        self._warming: Future[object] | None = None

    def start_workers(self, beside_cpu_encoder: bool = False) -> None:
        if self._warming is None:
            wanted = -(-self.cores // _ENCODER_CORES_PER_WORKER) if beside_cpu_encoder else self.cores
            self._workers = min(wanted, _MOST_WORKERS, -(-len(self._cuts) // _GROUP_CUTS))
            self._pool = get_reusable_executor(self._workers, timeout=60, env=_ONE_THREAD)
            self._warming = self._pool.submit(warm_up if "prosody" in self.base else bool)

    def first_cuts(self) -> Iterator[Floats]:
        """Yield 16 kHz samples for the precision check, from different speakers as far as they go."""
        rank = self.cache.cuts.groupby("speaker").cumcount()
        for row in rank.sort_values(kind="stable").index:
            yield prepare([self._order(row, ())])[0].samples

    def fill(self, stream: str = "", runner: "Runner | None" = None) -> None:
        """Write whatever is missing of the base streams and the runner's layers."""
        while True:
            try:
                return self._fill(stream, runner)
            except LayerOverflowError as overflow:
                (layer,) = overflow.args
                say(f"Layer {layer} of {stream} holds values too large for float16, so it starts again in float32.")
                create_layer(self.cache, stream, layer, self.cache.stored(stream, layer).dims, "float32")

    def _fill(self, stream: str, runner: "Runner | None") -> None:
        base = {name: LayerWriter(self.cache, name, "0") for name in self.base}
        states = {layer: LayerWriter(self.cache, stream, layer) for layer in runner.layers} if runner else {}
        wanted = {name: writer.wanted_cuts() for name, writer in base.items()}
        needing = [writer.wanted_cuts() for writer in states.values()] if runner else wanted.values()
        starts = sorted({row - row % _GROUP_CUTS for rows in needing for row in rows})
        groups = [
            [
                self._order(row, [name for name in base if row in wanted[name]])
                for row in range(start, min(start + _GROUP_CUTS, len(self._cuts)))
            ]
            for start in starts
        ]
        if not groups:
            return

        def storing_base(prepared: Iterable[list[Prepared]]) -> Iterator[list[Prepared]]:
            for group in prepared:
                for cut in group:
                    for name, frames in cut.streams.items():
                        base[name].add(cut.order.row, frames)
                yield group

        self.start_workers()
        if self._warming:
            self._warming.result()
        prepared = storing_base(map_ahead(self._pool, prepare, groups, ahead=self._workers))
        with progress(self.title + (stream or "fbank and prosody"), sum(map(len, groups))) as advance:
            if runner is None:
                for group in prepared:
                    advance(len(group))
                return
            jobs = ([(cut.order.row, cut.samples, cut.order.seconds) for cut in group] for group in prepared)
            for row, layers in runner.encode(jobs):
                for layer, frames in layers.items():
                    states[layer].add(row, frames[self._kept])
                advance(1)

    def _order(self, row: int, streams: Iterable[str]) -> Order:
        cut = self._cuts[row]
        audio = self._audio_of(cut)
        return Order(
            row,
            audio,
            cut["channel"],
            cut["start"],
            cut["end"],
            tuple(streams),
            self._pitch,
            self.cache.task == ASR,
        )
