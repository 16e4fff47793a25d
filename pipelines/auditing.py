"""`turnprobe audit`: the extra encoding that tells a good listener from an encoder that has read the future."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from turnprobe.extract.cache.layout import TURNS, UTTERANCES
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import GRACE_FRAMES, sample_at
from turnprobe.extract.writing import AudioOf, WritePlan
from turnprobe.pipelines.console import say
from turnprobe.pipelines.encoding.encoders import PendingEncoder
from turnprobe.pipelines.encoding.specs import reload_encoder
from turnprobe.pipelines.encoding.streams import Writer, damage_in, forget_damage, require_possible, write_streams
from turnprobe.pipelines.encoding.writers import writer_for
from turnprobe.pipelines.options import PathLike, as_path, command, job_count
from turnprobe.pipelines.reporting import after_change
from turnprobe.pipelines.run.audio import audio_of, remembered_digests
from turnprobe.pipelines.run.audit import AUDIT, ENTRIES, PLACEBO, PREFIXES, RECORD, Audit
from turnprobe.pipelines.run.audit_samples import Targets, asked_targets, lacking_samples, planned, with_targets
from turnprobe.pipelines.run.files import read_note, write_json
from turnprobe.pipelines.run.guard import as_options, require_same
from turnprobe.pipelines.run.locks import BusyError, stream_locked, working_in
from turnprobe.pipelines.run.ownership import refuse_foreign
from turnprobe.pipelines.run.staging import staging, swap_in, undone_if_refused
from turnprobe.probes.targets.kinds import AUTO

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder

_DEFAULTS = {"cuts": 2000, "frames": 4}
_LIVE_FRAME = slice(-1 - GRACE_FRAMES, -GRACE_FRAMES)  # of a prefix


@command()
def audit(
    run: PathLike,
    *,
    predict: PathLike | None = None,
    kind: str = AUTO,
    cuts: int | None = None,
    frames: int | None = None,
    corpus: PathLike | None = None,
    device: str | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Audit every encoder that is not yet audited, and return each layer's look-ahead in milliseconds.

    `cuts` and `frames` size the sample: by default as in an earlier audit, or else 4 frames each for 2,000 cuts.
    A new one serves turn ends and hold-shift. Any also serves `predict`, and each target with results in the run.
    """
    cache, cores = Cache.open(as_path(run)).require_task(TURNS, "audit", or_else=UTTERANCES), job_count(jobs)
    folder, targets = cache.run / AUDIT, asked_targets(cache, predict, kind)
    with (
        working_in(cache.run),
        stream_locked(cache.run, "_audit", wait=True),
        writer_for(scheduler, cache.run, device, cores) as writer,
    ):
        streams = _finished_streams(cache)
        settings = _settings(folder, {"cuts": cuts, "frames": frames}, overwrite)
        auditor = _Auditor(cache, targets, corpus, writer, device, None if scheduler else device, cores)
        if overwrite:
            with staging(cache.run, AUDIT, "-".join(map(str, settings.values()))) as staged:
                auditor.complete(staged, settings, streams)
                swap_in(staged, folder, ENTRIES)
        else:
            if not (folder / PREFIXES).exists() and "cut_checksum" not in read_note(folder / RECORD):
                refuse_foreign(folder / name for name in ENTRIES)
            with undone_if_refused(*(folder / name for name in ENTRIES)):
                auditor.complete(folder, settings, streams)
        after_change(cache)
        finished = Audit.open(cache)
    assert finished
    rows = [
        (stream.name, layer, "lookahead_ms", finished.lookahead_ms(stream, layer))
        for stream in streams
        for layer in cache.layers(stream.name)
    ]
    return pd.DataFrame(rows, columns=["encoder", "layer", "check", "value"])


def _finished_streams(cache: Cache) -> list[Stream]:
    """Leave a stream that another command is still extracting to that command's own audit."""
    streams = []
    for name in ("fbank", *(name for name in cache.streams() if cache.stream(name).has_encoder)):
        try:
            with stream_locked(cache.run, name):
                for layer in cache.layers(name):
                    cache.require_finished(name, layer)
                streams.append(cache.stream(name))
        except BusyError:
            say(f"Leaving out {name}, which is being extracted.")
    return streams


def _settings(folder: Path, asked: dict[str, int | None], overwrite: bool) -> dict[str, int]:
    if any(value is not None and value < 1 for value in asked.values()):
        raise UserError("--cuts and --frames size the audit's sample. Give 1 or more.")
    held = read_note(folder / RECORD).get("settings", {})
    settings = {name: value or held.get(name, _DEFAULTS[name]) for name, value in asked.items()}
    if not overwrite:
        require_same(as_options(held), as_options(settings), f"{folder.parent} was audited", "Pass --overwrite.")
    return settings


@dataclass(frozen=True)
class _Auditor:
    cache: Cache
    targets: Targets  # beside turn ends
    moved_to: PathLike | None
    writer: Writer
    device: str | None  # the writer's
    own_device: str | None  # this process's, which measures the look-ahead
    cores: int

    def complete(self, folder: Path, settings: dict[str, int], streams: list[Stream]) -> None:
        """Do what the audit in `folder` lacks, once the audio and every encoder are known to be at hand."""
        state = Audit.open(self.cache, folder)
        is_whole = state is not None and state.is_planned()
        names = [stream.name for stream in streams]
        damage = {name: damage_in(cache, names) for name, cache in state.caches.items()} if state and is_whole else {}
        damaged = {stream for found in damage.values() for stream, layers in found.items() if layers}
        pending = [s for s in streams if not (state and is_whole and s.name not in damaged and _is_audited(state, s))]
        lacking = lacking_samples(state, self.targets) if state and is_whole else {}
        if state and lacking:
            pending = [s for s in streams if s in pending or not _streams_by_itself(state, s)]
        if not (pending or lacking):
            return
        audio, encoders = audio_of(self.cache, moved_to=self.moved_to), self._encoders(pending)

        if state is None or not is_whole:
            state = planned(self.cache, folder, settings)
        for name, found in damage.items():
            forget_damage(state.caches[name], found)
        state = with_targets(state, self.targets)
        for stream in pending:
            self._audit_stream(state, stream, encoders.pop(stream.name), audio)

    def _encoders(self, streams: list[Stream]) -> dict[str, "Encoder"]:
        from turnprobe.extract.devices import choose_device
        from turnprobe.extract.encoders.log_mel import LogMel

        choose_device(self.own_device)
        digests = remembered_digests(self.cache.run)
        return {stream.name: reload_encoder(stream, digests) if stream.has_encoder else LogMel() for stream in streams}

    def _audit_stream(self, state: Audit, stream: Stream, encoder: "Encoder", audio: AudioOf) -> None:
        layers = self.cache.layers(stream.name)
        known = {layer: reach for layer in layers if (reach := state.measured(stream, layer))}
        measured = known if len(known) == len(layers) else self._measure(encoder, layers, audio)
        state.record["streams"][stream.name] = {"id": stream.id, "layers": measured}
        write_json(state.folder / RECORD, state.record)
        if any(not measured[layer]["as_stated"] and encoder.available_ms(layer, 1) is not None for layer in layers):
            say(
                f"Warning: {stream.name} reads further ahead than it says, so it is treated as an encoder that does "
                "not stream."
            )

        caches = {name: state.caches[name] for name in _caches_needed(state, stream)}
        caches = {name: one for name, one in caches.items() if not all(state.has(name, stream, n) for n in layers)}
        if stream.has_encoder and caches:
            say(_cost(self.cache, stream, encoder, caches))
        for name, cache in caches.items():
            base, pending = [stream.name], []
            if stream.kind != Kind.BASE:
                is_new = not cache.holds(stream.name) or cache.stream(stream.name).made_from != stream.id
                copy = replace(stream, made_from=stream.id, tuned_on=None, seconds=None)
                base, pending = [], [PendingEncoder(copy, encoder, layers, is_new)]
            require_possible(cache, base, pending)
            kept, purpose = (slice(None), PLACEBO) if name == PLACEBO else (_LIVE_FRAME, PREFIXES)
            plan = WritePlan(cache, audio, base, kept_frames=kept, purpose=purpose)
            write_streams(self.writer, plan, pending, self.device)

    def _measure(self, encoder: "Encoder", layers: list[str], audio: AudioOf) -> dict[str, Any]:
        from turnprobe.extract.devices import choose_device
        from turnprobe.extract.encoders.lookahead import CLIP_SECONDS, measure_lookahead
        from turnprobe.extract.encoders.runner import Runner

        few_cuts = WritePlan(self.cache, audio).checked_cuts(encoder.sample_rate)
        speech = np.concatenate([samples for _, samples, _ in few_cuts])
        with Runner(encoder, layers, choose_device(self.own_device), self.cores) as runner:
            found = measure_lookahead(runner, np.resize(speech, sample_at(CLIP_SECONDS, encoder.sample_rate)))
        return {
            layer: {
                "lookahead_ms": None if math.isinf(reach.milliseconds) else round(reach.milliseconds, 1),
                "as_stated": reach.as_stated,
            }
            for layer, reach in found.items()
        }


def _streams_by_itself(state: Audit, stream: Stream) -> bool:
    measured = [state.measured(stream, layer) for layer in state.cache.layers(stream.name)]
    return all(reach and reach["as_stated"] for reach in measured)


def _caches_needed(state: Audit, stream: Stream) -> list[str]:
    """An encoder that streams as it says needs no prefixes."""
    return [name for name in state.caches if name == PLACEBO or not _streams_by_itself(state, stream)]


def _is_audited(state: Audit, stream: Stream) -> bool:
    needed = _caches_needed(state, stream)
    return all(
        state.measured(stream, layer) and all(state.has(name, stream, layer) for name in needed)
        for layer in state.cache.layers(stream.name)
    )


def _cost(cache: Cache, stream: Stream, encoder: "Encoder", caches: dict[str, Cache]) -> str:
    def work(cuts: pd.DataFrame) -> float:
        return sum(map(encoder.padded_seconds, cuts["end"] - cuts["start"]))

    share = sum(work(other.cuts) for other in caches.values()) / work(cache.cuts)
    sizes = Counter[str]()
    for name, other in caches.items():
        sizes["placebo cuts" if name == PLACEBO else "prefixes"] += len(other.cuts)
    counts = " and ".join(f"{size:,} {noun}" for noun, size in sizes.items())
    minutes = share * (stream.seconds or 0) / 60
    return (
        f"Auditing {stream.name} encodes {counts}: {share:.1f} times the work of extracting it, so about "
        f"{max(minutes, 1):.0f} min. --cuts makes that less, and `make extract AUDIT=0` skips it."
    )
