"""A run as it is now: each input that a result can be made from, and its digest."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from turnprobe.extract.cache.layout import SEGMENTS_FILE
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Stream
from turnprobe.extract.corpus.metadata import Metadata
from turnprobe.extract.corpus.speaker_scope import recurring_roles
from turnprobe.extract.digests import digest_of
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.run.audit import AUDIT, DELAYED, PREFIXES, SAMPLED, Audit
from turnprobe.pipelines.run.given_labels import read_given_labels
from turnprobe.pipelines.run.metadata import described_cuts, kept_metadata

MadeFrom = Mapping[str, str]  # by input, its digest. A setting such as --seed stands for itself.

CUTS = "cuts"  # their audio, times and speakers
PAUSES, SEGMENTS = "pauses", "segments"
COMMON_READING = "common reading"
ROLES = "recurring roles"

_STREAM, _COLUMN, _LABELS = "stream ", "column ", "labels "


def stream_input(name: str) -> str:
    return _STREAM + name


def column_input(name: str) -> str:
    return _COLUMN + name


def labels_input(source: str) -> str:
    return _LABELS + source


def is_setting(name: str) -> bool:
    return name.startswith("--")


@dataclass(frozen=True)
class RunState:
    """Each input is read once, so one command sees one state."""

    cache: Cache
    metadata: Metadata | None = None
    given_labels: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # those already read, by source

    @classmethod
    def of(cls, cache: Cache, results_folder: Path) -> "RunState":
        return cls(cache, kept_metadata(results_folder, cache.run))

    @cached_property
    def cuts(self) -> pd.DataFrame:
        return described_cuts(self.cache.cuts, self.metadata)[0] if self.metadata else self.cache.cuts

    @cached_property
    def roles(self) -> pd.Series:
        """For each cut, the role whose speakers may all be one person, or "". `--speaker-scope` settles that."""
        if self.cache.attributes["cut_settings"].get("speaker_scope", "auto") != "auto":
            return pd.Series("", self.cuts.index)
        return pd.Series(recurring_roles(self.cuts["recording"], self.cuts["speaker"]), self.cuts.index)

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return {name: self.cache.stream(name) for name in self.cache.streams()}

    @cached_property
    def audit(self) -> Audit | None:
        return Audit.open(self.cache)

    def streaming_kind(self, stream: str, layer: str, prefixes: str = PREFIXES) -> str | None:
        if self.audit and (stream, layer, prefixes) not in self._streaming_kinds:
            kind = self.audit.streaming_kind(self.streams[stream], layer, prefixes)
            self._streaming_kinds[stream, layer, prefixes] = kind
        return self._streaming_kinds.get((stream, layer, prefixes))

    def common_reading(self, prefixes: str = PREFIXES) -> str:
        """Return the frames on which the clock alone is scored, beside every layer: the sample, if any needs it."""
        layers = ((name, layer) for name, stream in self.streams.items() for layer in stream.layers)
        return SAMPLED if any(self.streaming_kind(*layer, prefixes) == SAMPLED for layer in layers) else DELAYED

    def digest(self, name: str) -> str | None:
        """Return None for an input that the run does not have."""
        if name not in self._digests:
            self._digests[name] = self._digest(name)
        return self._digests[name]

    def replaced(self, made_from: MadeFrom) -> list[str]:
        """Return the inputs that the run now has in another version."""
        inputs = (name for name in made_from if not is_setting(name))
        return [name for name in inputs if self.digest(name) not in (made_from[name], None)]

    def still_has(self, made_from: MadeFrom) -> bool:
        return all(is_setting(name) or self.digest(name) == digest for name, digest in made_from.items())

    def _digest(self, name: str) -> str | None:
        if name == CUTS:
            return digest_of(self.cache.id, self.cuts["speaker"].tolist())
        if name == ROLES:
            return digest_of(self.roles.tolist())
        if name == PAUSES:
            return digest_of(self.cache.pauses.to_dict("list"))
        if name == SEGMENTS:
            is_kept = (self.cache.run / SEGMENTS_FILE).is_file()
            return digest_of(self.cache.table(SEGMENTS_FILE).to_dict("list") if is_kept else None)
        if name.startswith(_LABELS):
            return self._labels_digest(name.removeprefix(_LABELS))
        if name == AUDIT:
            return self.audit.id if self.audit else None
        if name == COMMON_READING:
            return self.common_reading() if self.audit else None
        if name.startswith(_STREAM):
            stream = self.streams.get(name.removeprefix(_STREAM))
            return stream.id if stream else None
        column = name.removeprefix(_COLUMN)
        return digest_of(self.cuts[column].astype(str).tolist()) if column in self.cuts else None

    def _labels_digest(self, source: str) -> str | None:
        try:
            table = self.given_labels[source] if source in self.given_labels else read_given_labels(self.cache, source)
        except UserError:
            return "unreadable"
        return None if table is None else digest_of(table.to_dict("list"))

    @cached_property
    def _digests(self) -> dict[str, str | None]:
        return {}

    @cached_property
    def _streaming_kinds(self) -> dict[tuple[str, ...], str | None]:
        return {}
