"""`turnprobe audit`: the extra encoding that tells a good listener from an encoder that has read the future."""

import math
import uuid
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import TURNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import GRACE_FRAMES, rng_for, sample_at
from turnprobe.pipelines.console import say
from turnprobe.pipelines.encoding import audit_plan
from turnprobe.pipelines.encoding.encoders import Request, fill_cache, forget_damage, reload_encoder
from turnprobe.pipelines.encoding.filling import Filler
from turnprobe.pipelines.options import job_count
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.audio import AudioOf, audio_of
from turnprobe.pipelines.run.audit import (
    AUDIT,
    AUDIT_ID,
    PLACEBO,
    PREFIXES,
    RECORD,
    SAMPLE,
    Audit,
    frames_of,
    remove_audit,
)
from turnprobe.pipelines.run.files import PathLike, as_path
from turnprobe.pipelines.run.locks import BusyError, stream_locked, working_in
from turnprobe.pipelines.run.sources import Source
from turnprobe.probes.sampling import draw_sample

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder

_DEFAULTS = {"cuts": 1000, "frames": 4}
_KEPT = {PREFIXES: slice(-1 - GRACE_FRAMES, -GRACE_FRAMES), PLACEBO: slice(None)}
_INHERITED = ("encoder", "spec", "revision", "options", "requested_precision")


def audit(
    run: PathLike,
    *,
    cuts: int | None = None,
    frames: int | None = None,
    corpus: PathLike | None = None,
    device: str | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Audit every encoder that is not yet audited, and return each layer's look-ahead in milliseconds.

    `cuts` and `frames` size the sample: by default as in an earlier audit, or else 4 frames each for 1,000 cuts.
    """
    cache, cores = Cache.open(as_path(run)).require_task(TURNS, "audit"), job_count(jobs)
    with working_in(cache.run), stream_locked(cache.run, AUDIT_ID, wait=True):
        streams = _finished_streams(cache)
        state = _planned(cache, {"cuts": cuts, "frames": frames}, overwrite)
        for part in filter(None, map(state.part, _KEPT)):
            forget_damage(part, streams)
        if pending := [stream for stream in streams if not _is_audited(state, stream)]:
            source = audio_of(cache, moved_to=corpus)
            for stream in pending:
                _audit_stream(state, stream, source, device, cores)
    rows = [(s, layer, "lookahead_ms", state.lookahead_ms(s, layer)) for s in streams for layer in cache.layers(s)]
    return pd.DataFrame(rows, columns=["encoder", "layer", "check", "value"])


def _finished_streams(cache: Cache) -> list[str]:
    """Leave a stream that another command is still extracting to that command's own audit."""
    streams = []
    for stream in ("fbank", *(stream for stream in cache.streams() if "spec" in cache.settings(stream))):
        try:
            with stream_locked(cache.run, stream):
                for layer in cache.layers(stream):
                    cache.require_finished(stream, layer)
            streams.append(stream)
        except BusyError:
            say(f"Leaving out {stream}, which is being extracted.")
    return streams


def _planned(cache: Cache, asked: dict[str, int | None], overwrite: bool) -> Audit:
    if any(value is not None and value < 1 for value in asked.values()):
        raise UserError("--cuts and --frames size the audit's sample. Give 1 or more.")
    earlier = Audit.open(cache)
    held = earlier.record["settings"] if earlier else _DEFAULTS
    settings = {name: value or held[name] for name, value in asked.items()}
    if earlier and settings == held:
        return earlier
    if earlier and not overwrite:
        raise UserError(
            f"{cache.run} was audited with --cuts {held['cuts']} --frames {held['frames']}. Pass --overwrite."
        )
    remove_audit(cache.run)

    folder, chosen = cache.run / AUDIT, audit_plan.choose_cuts(cache, settings["cuts"])
    if not len(chosen):
        raise UserError(f"{cache.run} has no cut long enough to audit. Extract more recordings.")
    rows, scored = draw_sample(frames_of(cache.cuts, cache), chosen, settings["frames"], rng_for("audit", "frames"))
    sample, queries = pd.DataFrame({"row": rows, "scored": scored}), audit_plan.endpoint_pauses(cache, chosen)[1]
    folder.mkdir(exist_ok=True)
    sample.to_parquet(folder / SAMPLE, index=False)
    prefixes = audit_plan.prefix_cuts(cache, np.concatenate([sample["row"], queries[queries >= 0]]))
    for name, table in ((PREFIXES, prefixes), (PLACEBO, audit_plan.placebo_cuts(cache, chosen))):
        if len(table):
            cache_writer.create_cache(folder / name, table, cache.pauses[:0], {"made_by": "audit"})
    record = {"id": uuid.uuid4().hex, "cut_checksum": cache.attributes["cut_checksum"], "settings": settings}
    run_folder.write_json(folder / RECORD, record := record | {"streams": {}, "chosen": chosen.tolist()})
    return Audit(cache, record)


def _parts_needed(state: Audit, stream: str) -> list[str]:
    measured = [state.measured(stream, layer) for layer in state.cache.layers(stream)]
    streams_by_itself = all(own and own["as_stated"] for own in measured)
    return [name for name in _KEPT if state.part(name) and not (name == PREFIXES and streams_by_itself)]


def _is_audited(state: Audit, stream: str) -> bool:
    layers = [Source.of_layer(stream, layer) for layer in state.cache.layers(stream)]
    parts = _parts_needed(state, stream)
    return all(state.measured(stream, own.layer) and all(state.has(name, own) for name in parts) for own in layers)


def _audit_stream(state: Audit, stream: str, audio: AudioOf, device: str | None, cores: int) -> None:
    from turnprobe.extract.encoders.log_mel import LogMel

    cache, settings = state.cache, state.cache.settings(stream)
    encoder = LogMel() if stream == "fbank" else reload_encoder(stream, settings)
    layers = _measure(encoder, cache.layers(stream), Filler(cache, audio, cores, ()), device)
    state.record["streams"][stream] = {"id": settings["id"], "layers": layers}
    run_folder.write_json(state.folder / RECORD, state.record)
    if any(not own["as_stated"] and encoder.available_ms(layer, 1) is not None for layer, own in layers.items()):
        say(f"Warning: {stream} reads further ahead than it says, so it is treated as an encoder that does not stream.")

    parts = {name: part for name in _parts_needed(state, stream) if (part := state.part(name))}
    if stream != "fbank" and parts:
        say(_cost(cache, stream, encoder, parts))
    for name, part in parts.items():
        filler = Filler(part, audio, cores, ["fbank"] * (stream == "fbank"), _KEPT[name])
        filler.title = f"{name} of "
        requests = []
        if stream != "fbank":
            is_new = not part.holds(stream) or part.settings(stream)["made_from"] != settings["id"]
            inherited = {key: settings[key] for key in _INHERITED} | {"made_from": settings["id"]}
            requests.append(Request(stream, encoder, cache.layers(stream), inherited, is_new))
        fill_cache(filler, requests, device)


def _measure(encoder: "Encoder", layers: list[str], filler: Filler, device: str | None) -> dict[str, Any]:
    from turnprobe.extract.encoders.lookahead import CLIP_SECONDS, measure_lookahead
    from turnprobe.extract.encoders.precision import choose_device
    from turnprobe.extract.encoders.runner import Runner

    few_cuts = np.concatenate(list(filler.first_cuts()))
    with Runner(encoder, layers, choose_device(device), filler.cores) as runner:
        found = measure_lookahead(runner, np.resize(few_cuts, sample_at(CLIP_SECONDS)))
    return {
        layer: {
            "lookahead_ms": None if math.isinf(own.milliseconds) else round(own.milliseconds, 1),
            "as_stated": own.as_stated,
        }
        for layer, own in found.items()
    }


def _cost(cache: Cache, stream: str, encoder: "Encoder", parts: dict[str, Cache]) -> str:
    def work(cuts: pd.DataFrame) -> float:
        return sum(map(encoder.padded_seconds, cuts["end"] - cuts["start"]))

    share = sum(work(part.cuts) for part in parts.values()) / work(cache.cuts)
    counts = " and ".join(f"{len(part.cuts):,} {name}{' cuts' * (name == PLACEBO)}" for name, part in parts.items())
    minutes = share * cache.settings(stream).get("seconds", 0) / 60
    return (
        f"Auditing {stream} encodes {counts}: {share:.1f} times the work of extracting it, so about "
        f"{max(minutes, 1):.0f} min. --cuts makes that less, and `make extract AUDIT=0` skips it."
    )
