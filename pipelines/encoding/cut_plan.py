"""Which cuts a cache is for: starting one, and telling whether an existing one agrees."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import ASR, CUTS_FILE, SEGMENTS_FILE, TURNS, WORDS_FILE
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.conversation import Conversations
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
from turnprobe.pipelines.run.ownership import refuse_foreign
from turnprobe.pipelines.run.spliced import Events

CONVERSATION = "conversation_files"  # the attribute that lists those which turnprobe wrote

_START_AFRESH = "Use another run folder, or pass --overwrite to replace it."


@dataclass(frozen=True)
class Description:
    """The cuts of a cache, described anew."""

    cuts: pd.DataFrame
    attributes: dict[str, Any]
    conversation: dict[str, pd.DataFrame]  # by file

    def write(self, cache: Cache) -> None:
        cache_writer.update_cache(cache, {CONVERSATION: list(self.conversation)})
        for name, table in (self.conversation | {CUTS_FILE: self.cuts}).items():
            cache_writer.write_table(cache.run / name, table)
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
    _takings: list[tuple[list[Cut], Conversations]] = field(default_factory=list, repr=False)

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
                f"or annotations have changed since, or this release reads them better. {_START_AFRESH}"
            )

    def new_description(self, cache: Cache, cores: int) -> Description | None:
        """Return the cache's cuts with what is now said of their speakers, if that has changed."""
        held, metadata = cache.attributes["cut_settings"], self.settings()["metadata"]
        has_new_metadata = held.get("metadata") != metadata
        if not has_new_metadata and cache.attributes.get("descriptions") == self._descriptions():
            ours = cache.attributes.get(CONVERSATION, [])
            if ours and all((cache.run / name).is_file() for name in ours):
                return None
            # An older run may hold cuts that would now be left out. They keep what is said of them.
            return self._description(cache, cache.cuts, {}, cores)
        table = cut_table(self._taken(cores)[0], self.options.metadata)
        if has_new_metadata and not self._are_cuts_of(table, cache):
            raise UserError(f"With this --metadata, the cuts are not those of {cache.run}. {_START_AFRESH}")
        described = _described_columns(table, cache.task)
        table = table.set_index("cut").reindex(cache.cuts["cut"]).reset_index().fillna(dict.fromkeys(described, ""))
        cuts = cache.cuts.drop(columns=cache.attributes.get("described_columns", []), errors="ignore")
        cuts = cuts.assign(**table[[*described, "speaker"] if has_new_metadata else described])
        attributes = {"cut_settings": held | {"metadata": metadata}, "corpus": self._card()}
        attributes |= {"descriptions": self._descriptions(), "described_columns": described}
        return self._description(cache, cuts, attributes, cores)

    def _description(self, cache: Cache, cuts: pd.DataFrame, attributes: dict[str, Any], cores: int) -> Description:
        conversation, ours = self._conversation(cuts, cores), cache.attributes.get(CONVERSATION, [])
        refuse_foreign(cache.run / name for name in conversation if name not in ours)
        return Description(cuts, attributes, conversation)

    def _conversation(self, cuts: pd.DataFrame, cores: int) -> dict[str, pd.DataFrame]:
        """Splicing moves the words of a cut, so it keeps none."""
        conversations = self._taken(cores)[1]
        tables, words = {SEGMENTS_FILE: conversations.segment_table()}, conversations.word_table(cuts)
        return tables | {WORDS_FILE: words} if len(words) and not self.sounds else tables

    def _are_cuts_of(self, table: pd.DataFrame, cache: Cache) -> bool:
        """Who is who decides which cuts `--limit` takes, and an ASR run's splits."""
        return all(table[name].tolist() == cache.cuts[name].tolist() for name in _deciding_columns(cache.task))

    def start_cache(self, run: Path, cores: int) -> Cache:
        cuts, _ = self._taken(cores)
        if self.sounds:
            cuts = self.sounds.splice(run, self.corpus, cuts, cores)
        table = cut_table(cuts, self.options.metadata)
        conversation = self._conversation(table, cores)
        for name, kept in conversation.items():
            cache_writer.write_table(run / name, kept)
        attributes = {
            CONVERSATION: list(conversation),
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

    def _taken(self, cores: int) -> tuple[list[Cut], Conversations]:
        """Take the cuts once, since each taking adds to the findings."""
        if not self._takings:
            self._takings.append(take_cuts(self.corpus, self.options, self.findings, cores, decode=True))
        return self._takings[0]

    def _card(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "synthetic": is_synthetic(as_path(self.path)),
            "format": self.corpus.format,
            "sample_rates": sorted({recording.audio.rate for recording in self.corpus.recordings}),
            "resampled_to": SAMPLE_RATE,
            "clips": all(recording.is_clip for recording in self.corpus.recordings) and not self.corpus.clips_are_turns,
            "lacks_speakers": self.corpus.lacks_speakers,
            "decisions": self.findings.decisions,
            "left_out": dict(+self.findings.left_out),
            "skipped": self.findings.skipped,
        }


def _deciding_columns(task: str) -> list[str]:
    return ["cut", SPLIT] if task == ASR else ["cut"]


def _described_columns(cuts: pd.DataFrame, task: str) -> list[str]:
    return [name for name in cuts if name not in (*CUT_COLUMNS, *_deciding_columns(task))]
