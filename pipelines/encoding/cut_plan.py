"""Which cuts a cache is for: starting one, and telling whether an existing one agrees."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import ASR, CACHE_FOLDER, CUTS_FILE, PAUSES_FILE, TURNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.cuts import cut_table, pause_table
from turnprobe.extract.corpus.model import Corpus, Findings
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.extract.synthetic.marker import is_synthetic
from turnprobe.pipelines.cutting import CorpusOptions, take_cuts
from turnprobe.pipelines.options import Names
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.audio import corpus_checksum
from turnprobe.pipelines.run.audit import remove_audit
from turnprobe.pipelines.run.corpus_card import CARD
from turnprobe.pipelines.run.files import PathLike, as_path, checksum_of
from turnprobe.pipelines.run.spliced import EVENTS_FILE, SPLICED, Events

_START_AFRESH = "Use another run folder, or pass --overwrite to replace"


@dataclass(frozen=True)
class CutPlan:
    path: PathLike
    corpus: Corpus
    findings: Findings
    options: CorpusOptions
    pitch: PitchRange
    sounds: Events | None

    @classmethod
    def read(
        cls,
        corpus: PathLike,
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
        return cls(corpus, source, findings, options, PitchRange(pitch_floor, pitch_ceiling), sounds)

    @cached_property
    def checksum(self) -> str:
        return corpus_checksum(self.corpus)

    def settings(self) -> dict[str, Any]:
        """Return every option that decides the cuts, with a file as its checksum."""
        values = asdict(self.options.cutting)
        files = {"metadata": self.options.metadata, "speakers": self.options.cutting.speakers}
        values |= {name: own and f"of checksum {checksum_of(own)}" for name, own in files.items()}
        rules, task = values.pop("rules"), values.pop("task")
        values = rules | values | {"longest": None} if task == TURNS else values
        return {"task": task} | values | asdict(self.pitch) | {"events": self.sounds and self.sounds.checksum()}

    def agreeing_cache(self, run: Path, overwrite: bool) -> Cache | None:
        """Return the run's cache if it was made from the same cuts, and None if a new one is needed."""
        if not (run / CACHE_FOLDER).exists() and not overwrite:
            names: tuple[str, ...] = (run_folder.MANIFEST, run_folder.PARTS, CUTS_FILE, PAUSES_FILE, CARD)
            names += (SPLICED, EVENTS_FILE) * bool(self.sounds)
            outputs = run_folder.output_paths(run, self.options.cutting.task)
            run_folder.refuse_foreign([run / name for name in names] + outputs)
        if not (run / CACHE_FOLDER / "zarr.json").is_file():
            return None
        try:
            self._require_agreement(cache := Cache.open(run))
        except UserError:
            if overwrite:
                return None
            raise
        return cache

    def start_cache(self, run: Path, cores: int) -> Cache:
        corpus, findings = self.corpus, self.findings
        cuts = take_cuts(corpus, self.options, findings, cores, decode=True)
        description = {
            "path": str(self.path),
            "synthetic": is_synthetic(as_path(self.path)),
            "format": corpus.format,
            "sample_rates": sorted({recording.audio.rate for recording in corpus.recordings}),
            "resampled_to": SAMPLE_RATE,
            "clips": all(recording.is_clip for recording in corpus.recordings),
            "decisions": findings.decisions,
            "left_out": dict(+findings.left_out),
            "skipped": findings.skipped,
        }
        run_folder.remove_results(run)
        remove_audit(run)
        (run / run_folder.MANIFEST).unlink(missing_ok=True)
        if self.sounds:
            # This writes over any old cache's audio, so that cache must not pass for whole.
            (run / CACHE_FOLDER).mkdir(exist_ok=True)
            (run / CACHE_FOLDER / "zarr.json").unlink(missing_ok=True)
            cuts = self.sounds.splice(run, corpus, cuts, cores)
        identity = {
            "cut_settings": self.settings(),
            "pitch_range": asdict(self.pitch),
            "corpus_checksum": self.checksum,
        }
        tables = cut_table(cuts, self.options.metadata), pause_table(cuts)
        return cache_writer.create_cache(run, *tables, identity | {"corpus": description})

    def _require_agreement(self, cache: Cache) -> None:
        for name, wanted in self.settings().items():
            if (held := ({"task": cache.task} | cache.attributes["cut_settings"]).get(name)) != wanted:
                option = f"--{name.replace('_', '-')}"
                was, now = (f"no {option}" if value is None else f"{option} {value}" for value in (held, wanted))
                raise UserError(
                    f"{cache.run} was extracted with {was}, and this command has {now}. {_START_AFRESH} it."
                )
        if cache.attributes["corpus_checksum"] != self.checksum:
            raise UserError(
                f"{cache.run} was extracted from another corpus ({cache.attributes['corpus']['path']}), or its audio "
                f"or annotations have changed since. {_START_AFRESH} it."
            )
        _ = cache.cuts, cache.pauses
