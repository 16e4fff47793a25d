"""`turnprobe extract`: from a corpus to the cache."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import (
    ASR,
    BASES_OF,
    CACHE_FOLDER,
    CUTS_FILE,
    PAUSES_FILE,
    SEGMENTS_FILE,
    WORDS_FILE,
)
from turnprobe.extract.cache.reading import Cache, is_run
from turnprobe.extract.cache.stream import Stream
from turnprobe.extract.corpus.turns import TurnRules
from turnprobe.extract.digests import digest_of
from turnprobe.extract.encoders.specs import parse_options, parse_specs
from turnprobe.extract.errors import StoppedError, UserError
from turnprobe.extract.writing import WritePlan
from turnprobe.pipelines.console import say
from turnprobe.pipelines.cutting import CorpusOptions
from turnprobe.pipelines.encoding import replacement
from turnprobe.pipelines.encoding.cut_plan import CutPlan
from turnprobe.pipelines.encoding.encoders import EncodeOptions, NamedModel, Pending, PendingEncoder, pending_encoders
from turnprobe.pipelines.encoding.streams import Writer, damage_in, forget_damage, require_possible, write_streams
from turnprobe.pipelines.encoding.word_times import publish_aligned
from turnprobe.pipelines.encoding.words import PendingWords, write_words
from turnprobe.pipelines.encoding.writers import writer_for
from turnprobe.pipelines.options import (
    Names,
    PathLike,
    as_path,
    command,
    job_count,
    listed,
    one_or_more,
    require_choice,
)
from turnprobe.pipelines.reporting import after_change
from turnprobe.pipelines.run.audio import audio_of, remember_digests, remembered_digests
from turnprobe.pipelines.run.corpus_card import write_card
from turnprobe.pipelines.run.files import CARD, MANIFEST, PARTS
from turnprobe.pipelines.run.locks import BusyError, cache_locked, locked, require_idle, stream_locked, working_in
from turnprobe.pipelines.run.manifest import versions
from turnprobe.pipelines.run.ownership import OwnFiles, refuse_foreign
from turnprobe.pipelines.run.spliced import EVENTS_FILE, SPLICED
from turnprobe.pipelines.run.staging import is_refusal, remove, staging, undone_if_refused
from turnprobe.probes.splits import too_small

PRECISIONS = ("auto", "float32", "bfloat16", "float16")

_PACKAGES = ("torch", "transformers", "zarr", "librosa", "praat-parselmouth", "silero-vad", "av", "soundfile", "soxr")


@command(CutPlan.read, CorpusOptions.of, TurnRules)
def extract(
    corpus: PathLike,
    run: PathLike,
    encoders: PathLike | Iterable[PathLike] = (),
    *,
    layers: Names = None,
    encoder_options: Mapping[str, Any] | Iterable[str] | None = None,
    device: str | None = None,
    precision: str = "auto",
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    bases: Collection[str] | None = None,
    **corpus_options: Any,
) -> pd.DataFrame:
    """Cache `fbank`, `prosody` and each encoder's layers, resuming what is unfinished. Return the cuts.

    The options after `bases` say how the corpus is read and cut. `bases` is for commands that keep a lighter cache.
    """
    run, cores, specs = as_path(run), job_count(jobs), parse_specs(one_or_more(encoders))
    require_choice("precision", precision, PRECISIONS)
    options, digests = parse_options(encoder_options), remembered_digests(run)
    plan = CutPlan.read(corpus, digests, **corpus_options)
    task = plan.options.cutting.task
    asked = EncodeOptions(listed(layers), precision, None if scheduler else device, options, task)
    models = [NamedModel.of(spec, digests) for spec in specs]
    base = list(BASES_OF[task] if bases is None else bases)

    with working_in(run), ExitStack() as held:
        writer = held.enter_context(writer_for(scheduler, run, device, cores))
        extraction = _Extraction(plan, models, asked, base, writer, device, cores)
        if overwrite:
            held.enter_context(locked(run, "replace", "replacing streams", wait=True))
        for name in extraction.names:
            held.enter_context(stream_locked(run, name))
        if overwrite and (is_run(run) or any(path.exists() for path in _entries(run, plan))):
            extraction.replace_in(run)
        else:
            extraction.add_to(run)
        cache = extraction.record(run)
    if "prosody" in base:
        say(f"{run} holds {', '.join(cache.streams())}.")
    return cache.cuts


@dataclass(frozen=True)
class _Extraction:
    plan: CutPlan
    models: list[NamedModel]
    asked: EncodeOptions
    base: list[str]
    writer: Writer
    device: str | None
    cores: int

    @property
    def names(self) -> list[str]:
        return [model.spec.name for model in self.models]

    def add_to(self, run: Path, beside: list[Stream] | None = None) -> Cache:
        """Write what the run lacks, once all is known to agree with what it has."""
        with cache_locked(run):
            is_new = not is_run(run)
            cache, pending = self._begun(run, beside or []) if is_new else self._resumed(run, beside or [])
        try:
            self._write(cache, pending)
        except UserError as error:
            if is_new and is_refusal(error):
                self._remove_if_unused(cache)
            raise
        return cache

    def _remove_if_unused(self, cache: Cache) -> None:
        """Take back a cache that this command began, unless it has an encoder or another command writes to it."""
        with suppress(BusyError), cache_locked(cache.run):
            require_idle(cache.run, self.names)
            if set(cache.streams()) <= set(self.base):
                for path in (cache.folder, *_tables_and_audio(cache.run, self.plan)):
                    remove(path)

    def _write(self, cache: Cache, pending: list[Pending]) -> None:
        run = cache.run
        if cache.task != ASR and (problem := too_small(cache.cuts["speaker"].nunique(), len(cache.cuts))):
            say(f"Warning: `probe` will refuse this run. {problem}")
        audio = audio_of(cache, self.plan.corpus)
        encoders = [one for one in pending if isinstance(one, PendingEncoder)]
        languages = [one for one in pending if isinstance(one, PendingWords)]
        pending.clear()  # so that each model is freed once it is done
        while languages:
            write_words(cache, audio, languages.pop(0), self.cores)
        # Whoever comes first writes the base streams. Another command does its encoders, and then what is left.
        with ExitStack() as held:
            try:
                held.enter_context(stream_locked(run, "fbank"))
            except BusyError:
                write_streams(self.writer, WritePlan(cache, audio), encoders, self.device)
                held.enter_context(stream_locked(run, "fbank", wait=True))
            forget_damage(cache, damage_in(cache, self.base))
            write_streams(self.writer, WritePlan(cache, audio, self.base), encoders, self.device)

    def _begun(self, run: Path, beside: list[Stream]) -> tuple[Cache, list[Pending]]:
        if not (run / CACHE_FOLDER).exists():
            refuse_foreign(_entries(run, self.plan))
        pending = pending_encoders(None, self.models, self.asked, set(), beside)
        with undone_if_refused(run / CACHE_FOLDER, *_entries(run, self.plan)):
            (run / CACHE_FOLDER).mkdir(exist_ok=True)  # From here on, what a kill leaves is known as ours.
            cache = self.plan.start_cache(run, self.cores)
            self._require_possible(cache, pending)
        return cache, pending

    def _resumed(self, run: Path, beside: list[Stream]) -> tuple[Cache, list[Pending]]:
        cache = Cache.open(run)
        self.plan.require_agreement(cache)
        _ = cache.cuts, cache.pauses
        damage = damage_in(cache, self.names)
        damaged = {name for name, layers in damage.items() if layers}
        beside = [*beside, *map(cache.stream, cache.streams())]
        pending = pending_encoders(cache, self.models, self.asked, damaged, beside)
        self._require_possible(cache, pending)
        if description := self.plan.new_description(cache, self.cores):
            description.write(cache)
        forget_damage(cache, damage)
        return cache, pending

    def _require_possible(self, cache: Cache, pending: list[Pending]) -> None:
        if about_the_disk := require_possible(cache, self.base, pending):
            say(about_the_disk)

    def replace_in(self, run: Path) -> None:
        """Make all that the command names afresh, beside the run, and only then put it in place."""
        cache = replacement.cache_of_same_cuts(run, self.plan)
        if cache is None:
            require_idle(run, self.names)
        beside = [cache.stream(name) for name in cache.streams() if name not in self.names] if cache else []
        identity = digest_of(self.plan.settings(), self.plan.contents, repr((self.models, self.asked, self.base)))
        with staging(run, "extract", identity) as folder:
            for model in self.models:
                if model.spec.is_code:  # It may have changed unseen since it was interrupted.
                    remove(folder / CACHE_FOLDER / model.spec.name)
            staged = self.add_to(folder, beside)
            if cache and replacement.can_join(staged, cache):
                with stream_locked(run, "fbank", wait=True), cache_locked(run):
                    cache = replacement.mend_tables(staged, cache)
                    if description := self.plan.new_description(cache, self.cores):
                        description.write(cache)
                    replacement.replace_streams(staged, cache, self.base, self.names)
                return
            with cache_locked(run):
                try:
                    require_idle(run, self.names)
                except BusyError as error:
                    raise StoppedError(f"{error} Then run this one again: its work is kept.") from error
                replacement.replace_cache(staged, run)

    def record(self, run: Path) -> Cache:
        """Note where the corpus and the models now are, and what they hold."""
        with cache_locked(run):
            cache = Cache.open(run)
            cache_writer.update_cache(cache, self.plan.whereabouts() | self.plan.contents)
            for model in self.models:
                cache_writer.update_stream(cache, model.spec.name, spec=model.spec.source, model_digest=model.digest)
            remember_digests(run, self.plan.digests)
            publish_aligned(cache, self.names)
            write_card(cache, OwnFiles(run))
            after_change(cache, versions=versions(*_PACKAGES))
        return cache


def _entries(run: Path, plan: CutPlan) -> list[Path]:
    """List what a new cache takes up beside its own folder."""
    return [run / MANIFEST, run / PARTS, run / CARD, *_tables_and_audio(run, plan)]


def _tables_and_audio(run: Path, plan: CutPlan) -> list[Path]:
    names = [CUTS_FILE, PAUSES_FILE, SEGMENTS_FILE, WORDS_FILE]
    if plan.sounds:
        names += [SPLICED, EVENTS_FILE]
    return [run / name for name in names]
