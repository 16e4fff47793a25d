"""`turnprobe extract`: from a corpus to the cache."""

import hashlib
import shutil
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from turnprobe.extract import cache_writer
from turnprobe.extract.audio import file_signature
from turnprobe.extract.cache import Cache
from turnprobe.extract.corpus.cuts import CutSettings, cut_table, pause_table
from turnprobe.extract.corpus.model import Corpus, Findings
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE, SAMPLE_RATE
from turnprobe.extract.layout import BASE_COLUMNS, CACHE_FOLDER, CUTS_FILE, PAUSES_FILE
from turnprobe.extract.synthetic.marker import is_synthetic
from turnprobe.pipelines import run_folder
from turnprobe.pipelines.console import say
from turnprobe.pipelines.cutting import cut_settings, take_cuts
from turnprobe.pipelines.encoder_specs import EncoderSpec, parse_specs
from turnprobe.pipelines.filling import Filler
from turnprobe.pipelines.options import Names, job_count, listed, require_choice
from turnprobe.pipelines.run_folder import PathLike, as_path, size_text
from turnprobe.probes.splits import too_small

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder

PRECISIONS = ("auto", "float32", "bfloat16", "float16")

_PACKAGES = ("torch", "transformers", "zarr", "librosa", "praat-parselmouth", "silero-vad", "soundfile", "soxr")
_START_AFRESH = "Use another run folder, or pass --overwrite to replace"


@dataclass(frozen=True)
class _Request:
    """An encoder with work left to do, loaded and checked."""

    spec: EncoderSpec
    encoder: "Encoder"
    layers: list[str]
    settings: dict[str, Any]
    is_new: bool


def extract(
    corpus: PathLike,
    run: PathLike,
    encoders: PathLike | Iterable[PathLike] = (),
    *,
    layers: Names = None,
    device: str | None = None,
    precision: str = "auto",
    skip_errors: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    **cut_options: Any,
) -> pd.DataFrame:
    """Cache `fbank`, `prosody` and each encoder's layers, resuming what is unfinished. Return the cuts.

    `cut_options` are those of `cuts`.
    """
    run, cores, settings, specs = as_path(run), job_count(jobs), cut_settings(**cut_options), parse_specs(encoders)
    require_choice("precision", precision, PRECISIONS)
    findings = Findings(skip_errors)
    source = read_corpus(as_path(corpus), findings)
    identity = {"cut_settings": _flat(settings), "corpus_checksum": _checksum(source)}

    with run_folder.working_in(run, "extract"):
        cache = _agreeing_cache(run, identity, overwrite)
        if cache:
            _forget_damage(cache, [*BASE_COLUMNS, *(spec.name for spec in specs)])
        requests = [r for spec in specs if (r := _request(cache, spec, listed(layers), precision, device, overwrite))]
        if cache is None:
            description = {"path": str(corpus), "synthetic": is_synthetic(as_path(corpus))}
            cache = _start_cache(run, source, settings, findings, cores, identity, description)
        if problem := too_small(cache.cuts["speaker"].nunique(), len(cache.cuts)):
            say(f"Warning: `probe` will refuse this run. {problem}")

        _require_room(cache, requests)
        for stream, columns in BASE_COLUMNS.items():
            if not cache.holds(stream) or not cache.layers(stream):
                cache_writer.create_stream(cache, stream, ["0"], {"columns": columns})
                cache_writer.create_layer(cache, stream, "0", len(columns), "float32")
        filler = Filler(cache, {recording.name: recording.audio for recording in source.recordings}, cores)
        while requests:
            _encode(cache, requests.pop(0), filler, device)
        filler.fill()
        run_folder.record_cache(cache, run, versions=run_folder.versions(*_PACKAGES))
    say(f"{run} holds {', '.join(cache.streams())}.")
    return cache.cuts


def _flat(settings: CutSettings) -> dict[str, Any]:
    values = asdict(settings)
    return values.pop("rules") | values


def _checksum(corpus: Corpus) -> str:
    """Identify a corpus by its contents, wherever it lies."""
    digest = hashlib.sha256()
    for recording in corpus.recordings:
        segments = [(s.speaker, s.start, s.end, s.channel, s.text) for s in recording.segments]
        digest.update(
            repr((recording.name, file_signature(recording.audio.path), segments, recording.regions)).encode()
        )
    return digest.hexdigest()[:16]


def _agreeing_cache(run: Path, identity: dict[str, Any], overwrite: bool) -> Cache | None:
    """Return the run's cache if it was made from the same cuts, and None if a new one is needed."""
    if not (run / CACHE_FOLDER).exists() and not overwrite:
        own_files = [run / name for name in (run_folder.MANIFEST, run_folder.PARTS, CUTS_FILE, PAUSES_FILE)]
        run_folder.refuse_foreign(own_files + run_folder.output_paths(run))
    if not (run / CACHE_FOLDER / "zarr.json").is_file():
        return None
    try:
        cache = Cache.open(run)
        for name, wanted in identity["cut_settings"].items():
            if (held := cache.attributes["cut_settings"][name]) != wanted:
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
    settings: CutSettings,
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
    (run / run_folder.MANIFEST).unlink(missing_ok=True)
    return cache_writer.create_cache(run, cut_table(cuts), pause_table(cuts), identity | {"corpus": description})


def _forget_damage(cache: Cache, streams: list[str]) -> None:
    for stream in filter(cache.holds, streams):
        if damaged := cache_writer.forget_damage(cache, stream):
            say(f"{stream} is damaged in layer {', '.join(damaged)}. That part will be made again.")


def _request(
    cache: Cache | None, spec: EncoderSpec, layers: list[str], precision: str, device: str | None, overwrite: bool
) -> _Request | None:
    """Load an encoder, unless all that is asked of it is already cached."""
    held = cache.settings(spec.name) if cache and cache.holds(spec.name) else {}

    def agrees(setting: str, wanted: str | None) -> bool:
        if held.get(setting) != wanted and not overwrite:
            raise UserError(
                f"The stream {spec.name} was extracted with {setting} {held.get(setting)}, and this command has "
                f"{wanted}. Name this one differently, as in NAME=SPEC, or pass --overwrite to replace it."
            )
        return held.get(setting) == wanted

    settings: dict[str, Any] = {"encoder": spec.identity(), "spec": spec.source, "requested_precision": precision}
    resumes = bool(held) and agrees("encoder", settings["encoder"])
    resumes = resumes and (precision in ("auto", held["requested_precision"]) or agrees("precision", precision))
    if cache and resumes:
        finished = {n for n in cache.layers(spec.name) if len(cache.done_shards(spec.name, n)) == cache.shard_count}
        if set(layers or held["layers"]) <= finished:
            return None

    from turnprobe.extract.encoders.loading import load_encoder
    from turnprobe.extract.encoders.precision import choose_device

    choose_device(device)
    encoder, settings["revision"] = load_encoder(spec.source)
    if unknown := [layer for layer in layers if layer not in encoder.layers]:
        raise UserError(f"--layers: {spec.source} has no layer {unknown[0]}. Choose from {', '.join(encoder.layers)}.")
    resumes = resumes and agrees("revision", settings["revision"])
    wanted = [layer for layer in encoder.layers if layer in layers or not layers]
    return _Request(spec, encoder, wanted, held if resumes else settings, is_new=not resumes)


def _require_room(cache: Cache, requests: list[_Request]) -> None:
    def bytes_left(stream: str, layer: str, frame_bytes: int, is_new: bool = False) -> int:
        begun = not is_new and cache.holds(stream) and layer in cache.layers(stream)
        done = len(cache.done_shards(stream, layer)) * cache.shard_frames if begun else 0
        return max(int(cache.offsets[-1]) - done, 0) * frame_bytes

    needed = sum(bytes_left(stream, "0", 4 * len(columns)) for stream, columns in BASE_COLUMNS.items())
    needed += sum(bytes_left(r.spec.name, n, 2 * r.encoder.dims(n), r.is_new) for r in requests for n in r.layers)
    free = shutil.disk_usage(cache.run).free
    if needed > free:
        raise UserError(
            f"The cache needs {size_text(needed)} more, but the disk that holds {cache.run} has {size_text(free)} "
            "free. Free some space, use another disk, or take less with --layers or --limit."
        )
    if needed:
        say(f"The cache needs {size_text(needed)} more on disk; {size_text(free)} is free.")


def _encode(cache: Cache, request: _Request, filler: Filler, device: str | None) -> None:
    from turnprobe.extract.encoders.precision import PROMISED_COSINE, choose_device
    from turnprobe.extract.encoders.runner import Runner

    name, encoder, began = request.spec.name, request.encoder, time.monotonic()
    encoder.padded_seconds(cache.cuts["frames"].max() / FRAME_RATE)
    filler.start_workers(beside_cpu_encoder=choose_device(device).type == "cpu")
    with Runner(encoder, request.layers, choose_device(device), filler.cores) as runner:
        requested = request.settings["requested_precision"]
        precision, cosine = runner.settle_precision(requested, filler.first_cuts())
        say(f"{name}: on {runner.device} in {precision}. Worst layer's cosine to float32: {cosine:.4f}.")
        if cosine < PROMISED_COSINE:
            say(f"Warning: that is under {PROMISED_COSINE}. --precision auto would not accept it.")
        how = {"device": str(runner.device), "precision": precision.dtype, "float32_parts": precision.exact_parts}
        if request.is_new:
            cache_writer.create_stream(cache, name, encoder.layers, request.settings)
        cache_writer.update_stream(
            cache, name, how | {"cosine": cosine, "versions": run_folder.versions(*_PACKAGES[:2])}
        )
        for layer in set(request.layers) - set(cache.layers(name)):
            cache_writer.create_layer(cache, name, layer, encoder.dims(layer), "float16")
        filler.fill(name, runner)
    seconds = cache.settings(name).get("seconds", 0) + time.monotonic() - began
    cache_writer.update_stream(cache, name, {"seconds": round(seconds, 1)})
