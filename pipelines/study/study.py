"""What every part of `probe` shares: the run, the settings, the design and its readings."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.metadata import Metadata
from turnprobe.pipelines.run.audit import AUDIT, DELAYED, PREFIXES, SAMPLED, prefixes_for
from turnprobe.pipelines.run.predicted import Predicted, labels_digest
from turnprobe.pipelines.run.sources import MOST_BYTES_LOADED, Source
from turnprobe.pipelines.run.state import CUTS, ROLES, RunState, stream_input
from turnprobe.pipelines.run.store import METHOD_VERSION, Key
from turnprobe.pipelines.study.readings import EVERY_FRAME, OFFLINE, Reading, reading_of
from turnprobe.probes.design import PROTOCOLS, Design
from turnprobe.probes.layout import Frames
from turnprobe.probes.units import Units

_NOTHING = "(none)"


@dataclass(frozen=True)
class Settings:
    """Rows made under different ones must not mix."""

    seed: int = 0
    protocol: str = "strict"
    given: tuple[str, ...] = ()  # each a source's label
    predicted: Predicted = field(default_factory=Predicted)

    @classmethod
    def read(cls, options: Mapping[str, str]) -> "Settings":
        """Read those of results about turn ends."""
        if not options:
            return cls()
        given = () if options["--given"] == _NOTHING else tuple(options["--given"].split(","))
        return cls(int(options["--seed"]), options["--protocol"], given)

    def options(self) -> dict[str, str]:
        options = {"--seed": str(self.seed), "--protocol": self.protocol, "--given": ",".join(self.given) or _NOTHING}
        return options | self.predicted.options()


@dataclass(frozen=True)
class Study:
    run: Path
    settings: Settings = field(default_factory=Settings)
    metadata: Metadata | None = None
    command: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        """Send workers the paths and settings, never the arrays. They work those out once for each command."""
        return _on_worker, tuple(getattr(self, entry.name) for entry in fields(self))

    @cached_property
    def state(self) -> RunState:
        return RunState(Cache.open(self.run), self.metadata, self.settings.predicted.given_labels)

    @property
    def cache(self) -> Cache:
        return self.state.cache

    @cached_property
    def given(self) -> list[Source]:
        return [Source.parse(self.cache, label) for label in self.settings.given]

    @cached_property
    def design(self) -> Design:
        target = self.settings.predicted.target(self.state)
        units = Units.of(target.frames.cut_speakers, self.state.cuts["recording"], self.state.roles)
        return Design(target, PROTOCOLS[self.settings.protocol], self.settings.seed, units)

    @cached_property
    def frames(self) -> Frames:
        """All of the cache's, of which the target may have only some."""
        return self.design.frames if self.design.target.rows is None else Frames.of(self.state.cuts)

    @property
    def every_frame(self) -> str:
        """The offline reading, for a part that needs no labels."""
        return OFFLINE if self.design.target.rows is None else EVERY_FRAME

    @property
    def can_stream(self) -> bool:
        """A mean over a whole cut has no streaming reading."""
        return self.design.target.pooled is None

    @cached_property
    def prefixes(self) -> str:
        """Where an audit has this target's sample."""
        return PREFIXES if self.settings.predicted.is_default else prefixes_for(labels_digest(self.design.target))

    @property
    def common_reading(self) -> str:
        return self.state.common_reading(self.prefixes)

    @property
    def splits(self) -> range:
        return range(len(self.design.splits))

    def reading(self, kind: str) -> Reading:
        """All jobs share one of each kind, since it holds arrays as long as the cache."""
        if kind not in self._readings:
            self._readings[kind] = reading_of(self.state, self.design, kind, self.prefixes)
        return self._readings[kind]

    @cached_property
    def _readings(self) -> dict[str, Reading]:
        return {}

    def streaming_kind(self, *sources: Source) -> str | None:
        """Return the reading in which all of these are causal, if there is one."""
        kinds = {self.state.streaming_kind(source.stream, source.layer, self.prefixes) for source in sources}
        if None in kinds or not self.can_stream:
            return None
        return SAMPLED if SAMPLED in kinds else DELAYED

    def readings_of(self, layer: Source, added: Source) -> list[Reading]:
        streaming = self.streaming_kind(layer, added, *self.given)
        return [self.reading(kind) for kind in (OFFLINE, streaming) if kind]

    def key(
        self,
        kind: str,
        columns: dict[str, str],
        reads: Iterable[Source | str],
        order: Iterable[Any] = (),
        reading: str = OFFLINE,
        **details: str,
    ) -> Key:
        """Declare a result. Making it can read only the cuts, the target, its `reading` and what `reads` names."""
        inputs = {CUTS, ROLES, *(stream_input(read.stream) if isinstance(read, Source) else read for read in reads)}
        inputs.update(self.settings.predicted.inputs())
        if reading not in (OFFLINE, EVERY_FRAME):
            inputs.add(AUDIT)
        return Key(kind, columns, sorted(inputs), list(order), details | {"reading": reading, "method": METHOD_VERSION})

    def place(self, layer: Source) -> list[str | int]:
        """Sort `fbank` first, then each encoder from shallow to deep."""
        return [layer.stream != "fbank", layer.stream, self.state.streams[layer.stream].layers.index(layer.layer)]

    def size_of(self, *sources: Source, frames: int | None = None) -> int:
        """Return the bytes that these take in memory, at all frames or at so many."""
        sizes = (4 * (frames or int(self.cache.offsets[-1])) * self.dims_of(source) for source in sources)
        return sum(size for size in sizes if size <= MOST_BYTES_LOADED)

    def dims_of(self, *sources: Source) -> int:
        return sum(source.dims(self.cache) for source in sources)


_latest: dict[str, Study] = {}


def _on_worker(*settings: Any) -> Study:
    study = Study(*settings)
    if study.command not in _latest:
        _latest.clear()
    return _latest.setdefault(study.command, study)
