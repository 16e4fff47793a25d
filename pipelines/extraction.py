"""`turnprobe extract`: from a corpus to the cache."""

import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from turnprobe.extract import cache_writer
from turnprobe.extract.cache import Cache
from turnprobe.extract.corpus.cuts import cut_table, pause_table
from turnprobe.extract.corpus.model import Corpus, Findings
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE
from turnprobe.extract.layout import ASR, BASES_OF, CACHE_FOLDER, CUTS_FILE, PAUSES_FILE, TURNS
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.extract.synthetic.marker import is_synthetic
from turnprobe.pipelines import run_folder
from turnprobe.pipelines.audit_store import remove_audit
from turnprobe.pipelines.cluster import LOCAL, connected
from turnprobe.pipelines.cluster_filling import ClusterFiller
from turnprobe.pipelines.console import say
from turnprobe.pipelines.corpus_card import CARD, write_card
from turnprobe.pipelines.cutting import CorpusOptions, take_cuts
from turnprobe.pipelines.encoder_specs import parse_options, parse_specs
from turnprobe.pipelines.encoding import Request, Wish, fill_cache, forget_damage, requests_for
from turnprobe.pipelines.filling import Filler
from turnprobe.pipelines.locks import BusyError, cache_locked, require_idle, stream_locked, working_in
from turnprobe.pipelines.options import Names, job_count, listed, require_choice
from turnprobe.pipelines.run_audio import audio_of, corpus_checksum
from turnprobe.pipelines.run_folder import PathLike, as_path
from turnprobe.pipelines.spliced import EVENTS_FILE, SPLICED, Events
from turnprobe.probes.splits import too_small

PRECISIONS = ("auto", "float32", "bfloat16", "float16")

_PACKAGES = ("torch", "transformers", "zarr", "librosa", "praat-parselmouth", "silero-vad", "soundfile", "soxr")
_START_AFRESH = "Use another run folder, or pass --overwrite to replace"


def extract(
    corpus: PathLike,
    run: PathLike,
    encoders: PathLike | Iterable[PathLike] = (),
    *,
    layers: Names = None,
    encoder_options: Mapping[str, Any] | Iterable[str] | None = None,
    device: str | None = None,
    precision: str = "auto",
    skip_errors: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    pitch_floor: float = PitchRange.pitch_floor,
    pitch_ceiling: float = PitchRange.pitch_ceiling,
    events: PathLike | None = None,
    event_shares: Names = None,
    bases: Collection[str] | None = None,
    **corpus_options: Any,
) -> pd.DataFrame:
    """Cache `fbank`, `prosody` and each encoder's layers, resuming what is unfinished. Return the cuts.

    `corpus_options` are those of `cuts`. `bases` is for commands that need a cache of their own with less in it.
    """
    run, cores, settings, specs = (
        as_path(run),
        job_count(jobs),
        CorpusOptions.of(**corpus_options),
        parse_specs(encoders),
    )
    require_choice("precision", precision, PRECISIONS)
    options = parse_options(encoder_options)
    task = settings.cutting.task
    if (events and task != ASR) or (event_shares and not events):
        raise UserError("--event-shares needs --events, and --events needs --task asr. Add what is missing.")
    sounds, bases = (
        Events.read(as_path(events), event_shares) if events else None,
        BASES_OF[task] if bases is None else bases,
    )
    findings = Findings(skip_errors)
    source = read_corpus(as_path(corpus), findings, settings.reading)
    pitch = asdict(PitchRange(pitch_floor, pitch_ceiling))
    identity = {
        "cut_settings": _flat(settings) | pitch | {"events": sounds and sounds.checksum()},
        "pitch_range": pitch,
        "corpus_checksum": corpus_checksum(source),
    }

    names = [spec.name for spec in specs]
    with working_in(run), ExitStack() as held:
        client = scheduler and held.enter_context(connected(scheduler, *_local_cluster(scheduler, device, cores)))
        with cache_locked(run):
            for name in names:
                held.enter_context(stream_locked(run, name))
            cache = _agreeing_cache(run, identity, overwrite)
            if cache:
                forget_damage(cache, names)
            requests = requests_for(
                cache, specs, Wish(listed(layers), precision, None if client else device, options, overwrite, task)
            )
            if cache is None:
                require_idle(run, names)
                description = {"path": str(corpus), "synthetic": is_synthetic(as_path(corpus))}
                cache = _start_cache(run, source, settings, sounds, findings, cores, identity, description)
        if cache.task == TURNS and (problem := too_small(cache.cuts["speaker"].nunique(), len(cache.cuts))):
            say(f"Warning: `probe` will refuse this run. {problem}")

        audio = audio_of(cache, source)
        filler = ClusterFiller(client, cache, audio, bases) if client else Filler(cache, audio, cores, bases)
        _fill_beside_others(filler, requests, device)
        with cache_locked(run):
            whereabouts = {"corpus_location": str(as_path(corpus).absolute()), "reading": asdict(settings.reading)}
            cache_writer.update_cache(cache, whereabouts)
            write_card(cache)
            run_folder.record_cache(cache, run, versions=run_folder.versions(*_PACKAGES))
    if "prosody" in bases:
        say(f"{run} holds {', '.join(cache.streams())}.")
    return cache.cuts


def _local_cluster(scheduler: str, device: str | None, cores: int) -> tuple[int, int]:
    """Return the workers and threads of `--scheduler local`: a worker for each GPU, or without any, for each core."""
    if scheduler != LOCAL or device == "cpu":
        return cores, 1
    import torch

    workers = torch.cuda.device_count() or cores
    return workers, max(cores // workers, 1)


def _fill_beside_others(filler: Filler, requests: list[Request], device: str | None) -> None:
    """Whoever comes first writes the base streams. Another command does its encoders, and then sees to what is left."""
    cache, bases = filler.cache, filler.base
    for wait in (False, True):
        try:
            with stream_locked(cache.run, "fbank", wait):
                filler.base = bases
                forget_damage(cache, bases)
                return fill_cache(filler, requests, device)
        except BusyError:
            filler.base = ()
            fill_cache(filler, requests, device)
    return None


def cuts_identity(corpus: PathLike, skip_errors: bool, **corpus_options: Any) -> dict[str, Any]:
    """Return what decides the cuts that `extract` would take."""
    settings = CorpusOptions.of(**corpus_options)
    source = read_corpus(as_path(corpus), Findings(skip_errors), settings.reading)
    return _flat(settings) | {"corpus_checksum": corpus_checksum(source)}


def _flat(settings: CorpusOptions) -> dict[str, Any]:
    values = asdict(settings.cutting)
    files = {"metadata": settings.metadata, "speakers": settings.cutting.speakers}
    values |= {name: own and f"of checksum {zlib.crc32(repr(own).encode()):08x}" for name, own in files.items()}
    rules, task = values.pop("rules"), values.pop("task")
    return {"task": task} | (rules | values | {"longest": None} if task == TURNS else values)


def _agreeing_cache(run: Path, identity: dict[str, Any], overwrite: bool) -> Cache | None:
    """Return the run's cache if it was made from the same cuts, and None if a new one is needed."""
    if not (run / CACHE_FOLDER).exists() and not overwrite:
        own_files = [
            run / name
            for name in (run_folder.MANIFEST, run_folder.PARTS, CUTS_FILE, PAUSES_FILE, CARD, SPLICED, EVENTS_FILE)
        ]
        run_folder.refuse_foreign(own_files + run_folder.output_paths(run))
    if not (run / CACHE_FOLDER / "zarr.json").is_file():
        return None
    try:
        cache = Cache.open(run)
        for name, wanted in identity["cut_settings"].items():
            if (held := ({"task": cache.task} | cache.attributes["cut_settings"]).get(name)) != wanted:
                option = f"--{name.replace('_', '-')}"
                was, now = (f"no {option}" if value is None else f"{option} {value}" for value in (held, wanted))
                raise UserError(f"{run} was extracted with {was}, and this command has {now}. {_START_AFRESH} it.")
        if cache.attributes["corpus_checksum"] != identity["corpus_checksum"]:
            raise UserError(
                f"{run} was extracted from another corpus ({cache.attributes['corpus']['path']}), or its audio or "
                f"annotations have changed since. {_START_AFRESH} it."
            )
        _ = cache.cuts, cache.pauses
    except UserError:
        if overwrite:
            return None
        raise
    return cache


def _start_cache(
    run: Path,
    corpus: Corpus,
    settings: CorpusOptions,
    sounds: Events | None,
    findings: Findings,
    cores: int,
    identity: dict[str, Any],
    description: dict[str, Any],
) -> Cache:
    cuts = take_cuts(corpus, settings, findings, cores, decode=True)
    description = description | {
        "format": corpus.format,
        "sample_rates": sorted({recording.audio.rate for recording in corpus.recordings}),
        "resampled_to": SAMPLE_RATE,
        "clips": all(recording.is_clip for recording in corpus.recordings),
        "decisions": findings.decisions,
        "left_out": dict(+findings.left_out),
        "skipped": findings.skipped,
    }
    run_folder.remove_results(run)
    # From here on the old cache's audio may be gone, so it must not pass for whole.
    (run / CACHE_FOLDER).mkdir(exist_ok=True)
    (run / CACHE_FOLDER / "zarr.json").unlink(missing_ok=True)
    if sounds:
        cuts = sounds.splice(run, corpus, cuts, cores)
    remove_audit(run)
    (run / run_folder.MANIFEST).unlink(missing_ok=True)
    return cache_writer.create_cache(
        run, cut_table(cuts, settings.metadata), pause_table(cuts), identity | {"corpus": description}
    )
