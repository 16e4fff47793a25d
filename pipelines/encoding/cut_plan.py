"""Which cuts a cache is for: starting one, and telling whether an existing one agrees."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import ASR, CUTS_FILE, TURNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.cuts import cut_table, pause_table
from turnprobe.extract.corpus.model import CUT_COLUMNS, Corpus, Cut, Findings
from turnprobe.extract.corpus.partition import SPLIT
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.digests import FileDigests, checksum_of
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.extract.synthetic.marker import is_synthetic
from turnprobe.pipelines.cutting import CorpusOptions, take_cuts
from turnprobe.pipelines.options import Names, PathLike, as_path
from turnprobe.pipelines.run.audio import audio_digest, corpus_checksum, is_audio_of
from turnprobe.pipelines.run.guard import as_options, first_difference, require_same
from turnprobe.pipelines.run.spliced import Events

_START_AFRESH = "Use another run folder, or pass --overwrite to replace it."


@dataclass(frozen=True)
class Description:
    """The cuts of a cache, described anew."""

    cuts: pd.DataFrame
    attributes: dict[str, Any]

    def write(self, cache: Cache) -> None:
        cache_writer.write_table(cache.run / CUTS_FILE, self.cuts)
        cache_writer.update_cache(cache, self.attributes)


@dataclass(frozen=True)
class CutPlan:
    path: PathLike
    corpus: Corpus
    findings: Findings
    options: CorpusOptions
    pitch: PitchRange
    sounds: Events | None
    digests: FileDigests = field(default_factory=FileDigests)

    @classmethod
    def read(
        cls,
        corpus: PathLike,
        digests: FileDigests,
        skip_errors: bool = False,
        pitch_floor: float = PitchRange.pitch_floor,
        pitch_ceiling: float = PitchRange.pitch_ceiling,
        events: PathLike | None = None,
        event_shares: Names = None,
        **corpus_options: Any,
    ) -> "CutPlan":
        options, findings = CorpusOptions.of(**corpus_options), Findings(skip_errors)
        if (events and options.cutting.task != ASR) or (event_shares and not events):
            raise UserError("--event-shares needs --events, and --events needs --task asr. Add what is missing.")
        sounds = Events.read(as_path(events), event_shares) if events else None
        source = read_corpus(as_path(corpus), findings, options.reading)
        return cls(corpus, source, findings, options, PitchRange(pitch_floor, pitch_ceiling), sounds, digests)

    @cached_property
    def contents(self) -> dict[str, str]:
        """What the corpus's files hold, as a cache's attributes record it."""
        found = {
            "corpus_checksum": corpus_checksum(self.corpus),
            "audio_digest": audio_digest(self.corpus, self.digests),
        }
        return found | {"events_digest": self.sounds.digest(self.digests)} if self.sounds else found

    def settings(self) -> dict[str, Any]:
        """Return every option that decides the cuts, with a file as its checksum."""
        values = asdict(self.options.cutting)
        files = {"metadata": self.options.metadata, "speakers": self.options.cutting.speakers}
        values |= {name: content and f"of checksum {checksum_of(content)}" for name, content in files.items()}
        rules, task = values.pop("rules"), values.pop("task")
        values = rules | values | {"longest": None} if task == TURNS else values
        return {"task": task} | values | asdict(self.pitch) | {"events": self.sounds and self.sounds.checksum()}

    def require_agreement(self, cache: Cache, but_for_metadata: bool = False) -> None:
        """Refuse a cache of other cuts or audio. New metadata is left to `new_description`."""
        wanted = self.settings()
        held = dict.fromkeys(wanted) | {"task": cache.task} | cache.attributes["cut_settings"]
        if wanted["metadata"] or but_for_metadata:
            del wanted["metadata"]
        require_same(as_options(held), as_options(wanted), f"{cache.run} was extracted", _START_AFRESH)
        if first_difference(cache.attributes, self.contents) or not is_audio_of(cache, self.corpus, self.digests):
            raise UserError(
                f"{cache.run} was extracted from another corpus ({cache.attributes['corpus']['path']}), or its audio "
                f"or annotations have changed since. {_START_AFRESH}"
            )

    def new_description(self, cache: Cache, cores: int) -> Description | None:
        """Return the cache's cuts with what is now said of their speakers, if that has changed."""
        held, metadata = cache.attributes["cut_settings"], self.settings()["metadata"]
        has_new_metadata = held.get("metadata") != metadata
        if not has_new_metadata and cache.attributes.get("descriptions") == self._descriptions():
            return None
        table = cut_table(self._cuts(cores), self.options.metadata)
        if has_new_metadata and not self._are_cuts_of(table, cache):
            raise UserError(f"With this --metadata, the cuts are not those of {cache.run}. {_START_AFRESH}")
        described = _described_columns(table, cache.task)
        table = table.set_index("cut").reindex(cache.cuts["cut"]).reset_index().fillna(dict.fromkeys(described, ""))
        cuts = cache.cuts.drop(columns=cache.attributes.get("described_columns", []), errors="ignore")
        cuts = cuts.assign(**table[[*described, "speaker"] if has_new_metadata else described])
        attributes = {"cut_settings": held | {"metadata": metadata}, "corpus": self._card()}
        return Description(cuts, attributes | {"descriptions": self._descriptions(), "described_columns": described})

    def _are_cuts_of(self, table: pd.DataFrame, cache: Cache) -> bool:
        """Who is who decides which cuts `--limit` takes, and an ASR run's splits."""
        return all(table[name].tolist() == cache.cuts[name].tolist() for name in _deciding_columns(cache.task))

    def start_cache(self, run: Path, cores: int) -> Cache:
        cuts = self._cuts(cores)
        if self.sounds:
            cuts = self.sounds.splice(run, self.corpus, cuts, cores)
        table = cut_table(cuts, self.options.metadata)
        attributes = {
            "cut_settings": self.settings(),
            "pitch_range": asdict(self.pitch),
            "corpus": self._card(),
            "descriptions": self._descriptions(),
            "described_columns": _described_columns(table, self.options.cutting.task),
        }
        return cache_writer.create_cache(run, table, pause_table(cuts), attributes | self.contents)

    def whereabouts(self) -> dict[str, Any]:
        """Say how to read this corpus again."""
        return {"corpus_location": str(as_path(self.path).absolute()), "reading": asdict(self.options.reading)}

    def _descriptions(self) -> str | None:
        return checksum_of(self.corpus.descriptions) if self.corpus.descriptions else None

    def _cuts(self, cores: int) -> list[Cut]:
        if not self._taken:
            self._taken.extend(take_cuts(self.corpus, self.options, self.findings, cores, decode=True))
        return self._taken

    @cached_property
    def _taken(self) -> list[Cut]:
        """Taken once, since each taking adds to the findings."""
        return []

    def _card(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "synthetic": is_synthetic(as_path(self.path)),
            "format": self.corpus.format,
            "sample_rates": sorted({recording.audio.rate for recording in self.corpus.recordings}),
            "resampled_to": SAMPLE_RATE,
            "clips": all(recording.is_clip for recording in self.corpus.recordings),
            "decisions": self.findings.decisions,
            "left_out": dict(+self.findings.left_out),
            "skipped": self.findings.skipped,
        }


def _deciding_columns(task: str) -> list[str]:
    return ["cut", SPLIT] if task == ASR else ["cut"]


def _described_columns(cuts: pd.DataFrame, task: str) -> list[str]:
    return [name for name in cuts if name not in (*CUT_COLUMNS, *_deciding_columns(task))]
