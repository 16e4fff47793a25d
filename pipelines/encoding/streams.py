"""Bringing a cache's streams up to what is asked of them."""

import shutil
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import ASR, ASR_BASE_RATES, BASE_COLUMNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.cache.writer import Damage
from turnprobe.extract.digests import digest_of
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE
from turnprobe.extract.resampling import resampling_reach_ms
from turnprobe.extract.writing import ChosenPrecision, EncoderWork, WritePlan
from turnprobe.pipelines.console import say, size_text
from turnprobe.pipelines.encoding.encoders import Pending, PendingEncoder
from turnprobe.pipelines.encoding.layer_writing import write_until_it_fits
from turnprobe.pipelines.encoding.words import PendingWords
from turnprobe.pipelines.run.manifest import versions
from turnprobe.pipelines.run.staging import undone_if_refused

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder


class Writer(Protocol):
    """A `StreamWriter`, or a `ClusterWriter`."""

    def write_base(self, plan: WritePlan) -> None: ...

    def write_encoder(
        self, plan: WritePlan, encoder: "Encoder", begin: Callable[[ChosenPrecision], object]
    ) -> None: ...


def damage_in(cache: Cache, streams: Collection[str]) -> dict[str, Damage]:
    return {stream: cache_writer.find_damage(cache, stream) for stream in streams if cache.holds(stream)}


def forget_damage(cache: Cache, found: dict[str, Damage]) -> None:
    for stream, damage in found.items():
        cache_writer.forget_damage(cache, stream, damage)
        if damage:
            say(f"{stream} is damaged in layer {', '.join(damage)}. That part will be made again.")


def require_possible(cache: Cache, base: Collection[str], pending: Sequence[Pending]) -> str | None:
    """Refuse cuts too long for an encoder, or a disk too small. Return what to say about the disk."""

    def frames_left(stream: str, layer: str, native_rate: float, is_new: bool = False) -> int:
        grid = cache.grid(native_rate if cache.task == ASR else FRAME_RATE)
        begun = not is_new and cache.holds(stream) and layer in cache.layers(stream) and cache.has_array(stream, layer)
        return max(grid.frames - (len(cache.stored(stream, layer).done) * grid.shard_frames if begun else 0), 0)

    needed = sum(
        4 * len(BASE_COLUMNS[name]) * frames_left(name, "0", ASR_BASE_RATES.get(name, FRAME_RATE)) for name in base
    )
    for one in pending:
        if isinstance(one, PendingWords):
            needed += one.require_possible(cache)
            continue
        one.encoder.padded_seconds((cache.cuts["end"] - cache.cuts["start"]).max())
        value_bytes = 4 if _is_stored_exactly(cache, one.stream) else 2
        for layer in one.layers:
            frames = frames_left(one.stream.name, layer, one.encoder.timing(layer).frame_rate, one.is_new)
            needed += value_bytes * one.encoder.dims(layer) * frames
    free = shutil.disk_usage(cache.run).free
    if needed > free:
        raise UserError(
            f"The cache needs {size_text(needed)} more, but the disk that holds {cache.run} has {size_text(free)} "
            "free. Free some space, use another disk, or take less with --layers or --limit."
        )
    return f"The cache needs {size_text(needed)} more on disk; {size_text(free)} is free." if needed else None


def write_streams(writer: Writer, plan: WritePlan, pending: list[PendingEncoder], device: str | None) -> None:
    """Write the plan's base streams and each encoder, which is taken off the list so that its model can be freed."""
    for name in plan.base:
        if not plan.cache.holds(name) or not plan.cache.layers(name):
            cache_writer.create_stream(plan.cache, _base_stream(plan.cache, name))
            cache_writer.create_layer(plan.cache, name, "0", len(BASE_COLUMNS[name]), "float32")
    while pending:
        with undone_if_refused(plan.cache.folder / pending[0].stream.name):
            _encode(writer, plan, pending.pop(0), device)
    writer.write_base(plan)


def _base_stream(cache: Cache, name: str) -> Stream:
    return Stream(
        name,
        Kind.BASE,
        id=cache.stream(name).id if cache.holds(name) else digest_of(cache.id, name),
        layers=["0"],
        columns=BASE_COLUMNS[name],
        pitch_range=cache.attributes["pitch_range"] if name == "prosody" else None,
        frame_rates={"0": ASR_BASE_RATES.get(name, FRAME_RATE)} if cache.task == ASR else None,
    )


def _is_stored_exactly(cache: Cache, stream: Stream) -> bool:
    """`delta` subtracts streams, and float16 would swamp a small difference."""
    return cache.task == ASR and stream.requested_precision == "float32"


def _encode(writer: Writer, plan: WritePlan, pending: PendingEncoder, device: str | None) -> None:
    from turnprobe.extract.encoders.pooling import Storage

    cache, name, began = plan.cache, pending.stream.name, time.monotonic()
    storage = Storage(own_rates=cache.task == ASR, exact=_is_stored_exactly(cache, pending.stream))
    plan = replace(plan, work=EncoderWork(pending.stream, pending.layers, storage, device))
    begin = partial(_begin, cache, pending, "float32" if storage.exact else "float16")

    def write(is_first: bool) -> None:
        writer.write_encoder(plan, pending.encoder, begin if is_first else _already_begun)

    write_until_it_fits(cache, name, write, began)


def _already_begun(chosen: ChosenPrecision) -> None:
    pass


def _begin(cache: Cache, pending: PendingEncoder, dtype: str, chosen: ChosenPrecision) -> None:
    """Record how the encoder runs, and make the arrays that its stream lacks."""
    from turnprobe.extract.encoders.precision import PROMISED_COSINE
    from turnprobe.extract.encoders.protocol import stated_delays

    stream, encoder, longest = pending.stream, pending.encoder, int(cache.cuts["frames"].max())
    if stream.made_from is None:  # An audit's stream runs as the one that it audits, which has said this.
        say(f"{stream.name}: {_how_it_runs(encoder, chosen)}")
    if chosen.cosine is not None and chosen.cosine < PROMISED_COSINE:
        say(f"Warning: {stream.name} is under a cosine of {PROMISED_COSINE}. --precision auto would not accept that.")
    if pending.is_new and stream.made_from is None:
        rates = cache.attributes["corpus"]["sample_rates"]
        stream = replace(stream, resampling_ms=resampling_reach_ms(rates, encoder.sample_rate))
    resampling_ms = stream.resampling_ms or 0
    how: dict[str, Any] = {
        "spec": stream.spec,
        "device": chosen.device,
        "precision": chosen.precision.dtype,
        "float32_parts": list(chosen.precision.exact_parts),
        "padding_step": chosen.precision.padding_step,
        "cosine": chosen.cosine,
        "checked_against": encoder.checked_against,
        "sample_rate": encoder.sample_rate,
        "versions": versions("torch", "transformers"),
        "delays": {layer: stated_delays(encoder, layer, longest, resampling_ms) for layer in encoder.layers},
    }
    if cache.task == ASR:
        how["frame_rates"] = {layer: encoder.timing(layer).frame_rate for layer in encoder.layers}
    if pending.is_new:
        stream = replace(stream, **how)
        cache_writer.create_stream(cache, replace(stream, id=_encoder_id(cache, stream)))
    else:
        cache_writer.update_stream(cache, stream.name, **how)
    for layer in set(pending.layers) - set(cache.layers(stream.name)):
        cache_writer.create_layer(cache, stream.name, layer, encoder.dims(layer), dtype)


def _how_it_runs(encoder: "Encoder", chosen: ChosenPrecision) -> str:
    from turnprobe.extract.encoders.protocol import OWN_CODE

    if chosen.cosine is None:
        return f"on {chosen.device}, as its own code runs it. There is no independent answer to check it against."
    caveat = " There is no independent answer." if encoder.checked_against == OWN_CODE else ""
    return (
        f"on {chosen.device} in {chosen.precision}. Worst layer's cosine to {encoder.checked_against}, in float32 on "
        f"the CPU: {chosen.cosine:.4f}.{caveat}"
    )


def _encoder_id(cache: Cache, stream: Stream) -> str:
    model = [stream.encoder, stream.model_digest, stream.revision, repr(sorted(stream.options.items()))]
    how: list[Any] = [
        stream.requested_precision,
        stream.precision,
        stream.float32_parts,
        stream.device,
        stream.versions,
    ]
    how += [stream.padding_step] if stream.padding_step else []
    # A user's code may read anything, so no two of its streams count as the same.
    unseen = uuid.uuid4().hex if "python:" in stream.encoder else None
    return digest_of(cache.id, model, how, unseen)
