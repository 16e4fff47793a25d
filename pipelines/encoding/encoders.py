"""Bringing a cache's encoder streams up to what is asked of them."""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import ASR, ASR_BASE_RATES, BASE_COLUMNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.encoders.tuning_record import architecture, read_record
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE
from turnprobe.pipelines.console import say
from turnprobe.pipelines.encoding.filling import Filler, Task
from turnprobe.pipelines.encoding.specs import EncoderSpec
from turnprobe.pipelines.run.files import size_text, versions

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder


@dataclass(frozen=True)
class EncodeOptions:
    """What one command asks of each of its encoders."""

    layers: list[str]
    precision: str
    device: str | None
    options: dict[str, Any]
    overwrite: bool
    task: str


@dataclass(frozen=True)
class Request:
    """An encoder with work left to do, loaded and checked."""

    name: str
    encoder: "Encoder"
    layers: list[str]
    settings: dict[str, Any]
    is_new: bool


def forget_damage(cache: Cache, streams: Iterable[str]) -> None:
    for stream in filter(cache.holds, streams):
        if damaged := cache_writer.forget_damage(cache, stream):
            say(f"{stream} is damaged in layer {', '.join(damaged)}. That part will be made again.")


def requests_for(cache: Cache | None, specs: list[EncoderSpec], wish: EncodeOptions) -> list[Request]:
    requests = [request for spec in specs if (request := _request(cache, spec, wish))]
    settings = {spec.name: cache.settings(spec.name) for spec in specs if cache and cache.holds(spec.name)}
    settings |= {request.name: request.settings for request in requests}
    if wish.task == ASR and wish.precision == "auto":
        cached = {name: cache.settings(name) for name in cache.streams()} if cache else {}
        _keep_subtractable(requests, cached | settings)
    known = sorted({name for own in settings.values() for name in own["options"]})
    if unknown := [name for name in wish.options if name not in known]:
        raise UserError(
            f"No encoder of this command has the option {unknown[0]}. They have: {', '.join(known) or 'none'}."
        )
    return requests


def _keep_subtractable(requests: list[Request], streams: dict[str, dict[str, Any]]) -> None:
    """Half precision would swamp the difference between a fine-tuned model and its original, which `delta` takes."""
    kinds = [own.get("architecture") for own in streams.values()]
    for request in (request for request in requests if request.is_new):
        kind = request.settings.get("architecture")
        if "tuned_on" in request.settings or (kind and kinds.count(kind) > 1):
            request.settings["requested_precision"] = "float32"
            say(f"{request.name} stays in float32, so that `delta` can subtract it. --precision overrules this.")


def _request(cache: Cache | None, spec: EncoderSpec, wish: EncodeOptions) -> Request | None:
    """Load an encoder, unless all that is asked of it is already cached."""
    held = cache.settings(spec.name) if cache and cache.holds(spec.name) else {}

    def agrees(setting: str, was: object, wanted: object) -> bool:
        if was != wanted and not wish.overwrite:
            raise UserError(
                f"The stream {spec.name} was extracted with {setting} {was}, and this command has {wanted}. "
                "Name this one differently, as in NAME=SPEC, or pass --overwrite to replace it."
            )
        return was == wanted

    identity = spec.identity()
    code_may_have_changed = spec.kind == "python:" and wish.overwrite
    resumes = bool(held) and not code_may_have_changed and agrees("encoder", held.get("encoder"), identity)
    resumes = resumes and (wish.precision == "auto" or agrees("precision", held["requested_precision"], wish.precision))
    if cache and resumes and all(wish.options.get(name, own) == own for name, own in held["options"].items()):
        complete = set(wish.layers or held["layers"]) <= set(cache.finished_layers(spec.name))
        # Only the user's own encoder could take an option that it was not given before.
        may_differ = spec.kind == "python:" and set(wish.options) - set(held["options"])
        if complete and set(held["given_options"]) <= set(wish.options) and not may_differ:
            return None

    from turnprobe.extract.encoders.precision import choose_device
    from turnprobe.extract.encoders.protocol import Options

    choose_device(wish.device)
    encoder, revision = spec.load(options := Options(wish.options))
    if unknown := [layer for layer in wish.layers if layer not in encoder.layers]:
        raise UserError(f"--layers: {spec.source} has no layer {unknown[0]}. Choose from {', '.join(encoder.layers)}.")
    resumes = resumes and agrees("revision", held["revision"], revision)
    resumes = resumes and agrees("the options", held["options"], options.used)
    settings = {
        "encoder": identity,
        "spec": spec.source,
        "revision": revision,
        "requested_precision": wish.precision,
        "options": options.used,
        "given_options": sorted(set(wish.options) & set(options.used)),
    }
    if config := getattr(encoder.model, "config", None) if spec.kind in ("", "random:") else None:
        settings["architecture"] = architecture(config)
    if not spec.kind and (record := read_record(spec.source)):
        seen = {name: record[name] for name in ("base", "corpus", "corpus_checksum", "hours", "speakers")}
        settings["tuned_on"] = seen | {"top": record["asked"]["top"]}
    wanted = [layer for layer in encoder.layers if layer in wish.layers or not wish.layers]
    return Request(spec.name, encoder, wanted, held if resumes else settings, is_new=not resumes)


def reload_encoder(name: str, settings: dict[str, Any]) -> "Encoder":
    """Load the very encoder that made a stream."""
    from turnprobe.extract.encoders.protocol import Options

    spec = EncoderSpec.parse(f"{name}={settings['spec']}")
    encoder, revision = spec.load(Options(settings["options"]))
    if (spec.identity(), revision) != (settings["encoder"], settings["revision"]):
        raise UserError(
            f"{spec.source} has changed since {name} was extracted. Restore it, or extract with --overwrite."
        )
    return encoder


def fill_cache(filler: Filler, requests: list[Request], device: str | None) -> None:
    """Fill the base streams and each request, which is taken off the list so that its model can be freed."""
    cache = filler.cache
    _require_room(filler, requests)
    for stream in filler.base:
        pitch = {"pitch_range": cache.attributes["pitch_range"]} if stream == "prosody" else {}
        rates = {"frame_rates": {"0": ASR_BASE_RATES.get(stream, FRAME_RATE)}} if cache.task == ASR else {}
        if not cache.holds(stream) or not cache.layers(stream):
            cache_writer.create_stream(cache, stream, ["0"], {"columns": BASE_COLUMNS[stream]} | pitch | rates)
            cache_writer.create_layer(cache, stream, "0", len(BASE_COLUMNS[stream]), "float32")
    while requests:
        _encode(filler, requests.pop(0), device)
    filler.fill()


def _require_room(filler: Filler, requests: list[Request]) -> None:
    cache = filler.cache

    def frames_left(stream: str, layer: str, own_rate: float, is_new: bool = False) -> int:
        grid = cache.grid(own_rate if cache.task == ASR else FRAME_RATE)
        begun = not is_new and cache.holds(stream) and layer in cache.layers(stream)
        return max(grid.frames - (len(cache.stored(stream, layer).done) * grid.shard_frames if begun else 0), 0)

    needed = sum(4 * len(BASE_COLUMNS[n]) * frames_left(n, "0", ASR_BASE_RATES.get(n, FRAME_RATE)) for n in filler.base)
    for request in requests:
        encoder, value_bytes = request.encoder, 4 if _is_stored_exactly(cache, request.settings) else 2
        for layer in request.layers:
            frames = frames_left(request.name, layer, encoder.timing(layer).frame_rate, request.is_new)
            needed += value_bytes * encoder.dims(layer) * frames
    free = shutil.disk_usage(cache.run).free
    if needed > free:
        raise UserError(
            f"The cache needs {size_text(needed)} more, but the disk that holds {cache.run} has {size_text(free)} "
            "free. Free some space, use another disk, or take less with --layers or --limit."
        )
    if needed and not filler.title:
        say(f"The cache needs {size_text(needed)} more on disk; {size_text(free)} is free.")


def _is_stored_exactly(cache: Cache, settings: dict[str, Any]) -> bool:
    """`delta` subtracts streams, and float16 would swamp a small difference."""
    return cache.task == ASR and settings["requested_precision"] == "float32"


def _encode(filler: Filler, request: Request, device: str | None) -> None:
    from turnprobe.extract.encoders.precision import PROMISED_COSINE
    from turnprobe.extract.encoders.protocol import stated_delays
    from turnprobe.extract.encoders.runner import Storage

    cache, name, encoder, began = filler.cache, request.name, request.encoder, time.monotonic()
    encoder.padded_seconds((cache.cuts["end"] - cache.cuts["start"]).max())
    form = Storage(own_rates=cache.task == ASR, exact=_is_stored_exactly(cache, request.settings))
    with filler.running(Task(name, request.settings, request.layers, form, device), encoder) as settled:
        precision, cosine = settled.precision, settled.cosine
        if not filler.title:
            say(f"{name}: on {settled.device} in {precision}. Worst layer's cosine to float32: {cosine:.4f}.")
        if cosine < PROMISED_COSINE:
            say(f"Warning: {name} is under a cosine of {PROMISED_COSINE}. --precision auto would not accept that.")
        how = {"device": settled.device, "precision": precision.dtype, "float32_parts": precision.exact_parts}
        delays = {layer: stated_delays(encoder, layer, int(cache.cuts["frames"].max())) for layer in encoder.layers}
        made = how | {"cosine": cosine, "versions": versions("torch", "transformers"), "delays": delays}
        if form.own_rates:
            made["frame_rates"] = {layer: encoder.timing(layer).frame_rate for layer in encoder.layers}
        if request.is_new:
            cache_writer.create_stream(cache, name, encoder.layers, request.settings | made)
        else:
            cache_writer.update_stream(cache, name, made)
        for layer in set(request.layers) - set(cache.layers(name)):
            cache_writer.create_layer(cache, name, layer, encoder.dims(layer), "float32" if form.exact else "float16")
        filler.fill()
    seconds = cache.settings(name).get("seconds", 0) + time.monotonic() - began
    cache_writer.update_stream(cache, name, {"seconds": round(seconds, 1)})
