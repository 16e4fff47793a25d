"""`turnprobe import` and `export`: streams as HDF5, with a frames × dimensions dataset per cut."""

import hashlib
from dataclasses import replace

import pandas as pd

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.hdf5 import FeatureFile, open_features, write_features
from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.cache.reading import Cache, check_stream_name
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.digests import digest_of
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_MS, GRACE_FRAMES, placed
from turnprobe.pipelines.console import counted, progress, say
from turnprobe.pipelines.inspection import info
from turnprobe.pipelines.options import Names, PathLike, as_path, command, listed
from turnprobe.pipelines.reporting import after_change
from turnprobe.pipelines.run.audit import Audit, known_delays
from turnprobe.pipelines.run.locks import cache_locked, stream_locked, working_in
from turnprobe.pipelines.run.staging import staging, swap_in


@command()
def export_stream(
    run: PathLike, file: PathLike, stream: str, *, layers: Names = None, overwrite: bool = False
) -> pd.DataFrame:
    """Write a stream's layers as they are cached, and return the cuts that name the datasets."""
    cache, path = Cache.open(as_path(run)), as_path(file)
    chosen = listed(layers) or cache.layers(stream)
    for layer in chosen:
        cache.require_finished(stream, layer)
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Give another file, or pass --overwrite.")
    with working_in(path.parent):
        write_features(path, cache, stream, chosen, _lookahead_ms(cache, stream, chosen))
    say(f"Wrote {len(chosen)} of {stream}'s layers for {len(cache.cuts):,} cuts to {path}.")
    return cache.cuts


def _lookahead_ms(cache: Cache, stream: str, layers: list[str]) -> int | None:
    """Return the longest look-ahead of these layers, if all of them stream."""
    if cache.task == ASR:
        return None
    audit, longest = Audit.open(cache), 0
    for layer in layers:
        if (delays := known_delays(audit, cache.stream(stream), layer)) is None:
            return None
        longest = max([longest, *delays])
    return FRAME_MS * (GRACE_FRAMES + longest)


@command()
def import_stream(run: PathLike, file: PathLike, name: str, *, overwrite: bool = False) -> pd.DataFrame:
    """Put a file's frames on the cache's grid as the stream `name`, and return the rows of `info` for it."""
    cache, path = Cache.open(as_path(run)), as_path(file)
    check_stream_name(name)
    with stream_locked(cache.run, name):
        if cache.holds(name) and not overwrite and _is_finished(cache, name):
            raise UserError(f"{cache.run} already has a stream {name}. Choose another --name, or pass --overwrite.")
        with open_features(path, cache.cuts) as features, staging(cache.run, f"import-{name}", "") as staged:
            _write_stream(Cache(cache.run, cache.attributes, staged), _stream(cache, name, features), features)
            swap_in(staged, cache.folder, [name])
        with cache_locked(cache.run):
            after_change(cache)
    say(f"{cache.run} now holds {name}, with {counted(len(features.shapes), 'layer')}.")
    return info(cache.run, name)


def _is_finished(cache: Cache, name: str) -> bool:
    """An import that was cut short may simply be made again."""
    stream = cache.stream(name)
    return stream.kind != Kind.IMPORTED or cache.finished_layers(name) == stream.layers


def _stream(cache: Cache, name: str, features: FeatureFile) -> Stream:
    layers, rate = list(features.shapes), features.timing.frame_rate
    delays = features.delays(int(cache.cuts["frames"].max())) if cache.task != ASR else None
    return Stream(
        name,
        Kind.IMPORTED,
        layers=layers,
        columns=features.columns,
        frame_rates=dict.fromkeys(layers, rate) if cache.task == ASR else None,
        delays=dict.fromkeys(layers, delays) if delays else None,
        lookahead_ms=features.lookahead_ms,
        imported_from=features.path.name,
        source_frame_rate=rate,
        offset_ms=features.timing.offset_ms,
    )


def _write_stream(cache: Cache, stream: Stream, features: FeatureFile) -> None:
    """Its id is a digest of the frames themselves, since an HDF5 file may only link to them."""
    cache_writer.create_stream(cache, stream)
    values = hashlib.sha256()
    with progress(stream.name, len(features.shapes)) as advance:
        for layer, shape in features.shapes.items():
            cache_writer.create_layer(cache, stream.name, layer, shape.dims, shape.dtype)
            with cache_writer.LayerWriter(cache, stream.name, layer) as writer:
                for row, cut in enumerate(cache.cuts.itertuples()):
                    frames = features.read(layer, cut.cut)
                    frames = placed(frames, features.timing, cut.end - cut.start, cache.task == ASR)
                    values.update(frames.tobytes())
                    writer.add(row, frames)
            advance(1)
    described = replace(stream, imported_from=None).attributes()
    cache_writer.update_stream(cache, stream.name, id=digest_of(cache.id, described, values.hexdigest()))
