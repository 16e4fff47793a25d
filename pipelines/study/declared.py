"""A job's only way to its inputs. What its key does not declare, it cannot read."""

import pandas as pd

from turnprobe.extract.cache.lazy_rows import LazyRows
from turnprobe.extract.cache.stream import Stream
from turnprobe.extract.frames import Ints, Rows
from turnprobe.pipelines.run.audit import AUDIT, PLACEBO, Audit, known_delays
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.state import PAUSES, column_input, stream_input
from turnprobe.pipelines.run.store import Key
from turnprobe.pipelines.study.readings import EVERY_FRAME, OFFLINE, Reading
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.audit_cuts import delayed_rows
from turnprobe.probes.design import Design


class Declared:
    def __init__(self, study: Study, key: Key) -> None:
        self._study, self.key = study, key

    @property
    def reading(self) -> Reading:
        return self._study.reading(self.key.details["reading"])

    @property
    def design(self) -> Design:
        """The design over the frames of the key's reading."""
        return self.reading.design

    @property
    def cuts(self) -> pd.DataFrame:
        return self._study.state.cuts[["cut", "speaker", "start", "turn_end", "end"]]

    @property
    def offsets(self) -> Ints:
        return self._study.cache.offsets

    @property
    def pauses(self) -> pd.DataFrame:
        self._require(PAUSES)
        return self._study.cache.pauses

    @property
    def audit(self) -> Audit | None:
        """None in the offline reading."""
        return self._study.state.audit if AUDIT in self.key.reads else None

    def column(self, name: str) -> pd.Series:
        """Return a column of the cuts, as text."""
        self._require(column_input(name))
        return self._study.state.cuts[name].astype(str)

    @property
    def roles(self) -> pd.Series:
        return self._study.state.roles

    def cut_of_frame(self) -> Ints:
        """Return the cut that holds each frame of the reading, as a row of the cuts."""
        return self._study.frames.cut[self.reading.rows]

    def stream(self, source: Source) -> Stream:
        self._require(stream_input(source.stream))
        return self._study.state.streams[source.stream]

    def frames(self, source: Source) -> Rows:
        """Return a source as the key's reading has it."""
        self.stream(source)
        target = self.design.target
        if target.pooled is not None:
            return source.averaged(self._study.cache, self.reading.rows, target.pooled)
        if self.reading.kind in (OFFLINE, EVERY_FRAME):
            return source.open(self._study.cache, target.rows)
        if self.reading.kind == PLACEBO and self.audit:
            return source.open(self.audit.caches[PLACEBO])
        return self.heard_live(source, self.reading.rows)

    def heard_whole(self, source: Source) -> Rows:
        """Return the reading's frames as the offline reading has them."""
        self.stream(source)
        return source.open(self._study.cache, self.reading.rows)

    def heard_live(self, source: Source, rows: Ints) -> Rows:
        """Return what a live system would have at these rows of the cache."""
        audit, delays = self.audit, known_delays(self.audit, self.stream(source), source.layer)
        if delays is not None:
            positions = self._study.frames.position[rows]
            return source.open(self._study.cache, delayed_rows(rows, positions, delays))
        assert audit
        return source.open(audit.caches[self._study.prefixes], audit.prefix_rows(rows, self._study.prefixes))

    def on_disk(self, source: Source) -> Rows:
        """Return a whole layer, of which only the rows asked for are read."""
        self.stream(source)
        return LazyRows(self._study.cache.stored(source.stream, source.layer))

    def _require(self, name: str) -> None:
        if name not in self.key.reads:
            raise LookupError(f"A {self.key.kind} result reads {name}, which its key does not declare.")
