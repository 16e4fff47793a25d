"""`turnprobe import` and `export`: streams as HDF5, with a frames × dimensions dataset per cut."""

from typing import Any

import pandas as pd

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.hdf5 import FeatureFile, open_features, write_features
from turnprobe.extract.cache.layout import ASR, TURNS
from turnprobe.extract.cache.reading import Cache, check_stream_name
from turnprobe.extract.cache.stream import Kind
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_MS, GRACE_FRAMES, placed
from turnprobe.pipelines.console import progress, say
from turnprobe.pipelines.inspection import info
from turnprobe.pipelines.options import Names, listed
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.audit import known_delays
from turnprobe.pipelines.run.files import PathLike, as_path
from turnprobe.pipelines.run.locks import cache_locked, stream_locked, working_in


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
    if cache.task != TURNS:
        return None
    longest = 0
    for layer in layers:
        if (delays := known_delays(cache, stream, layer)) is None:
            return None
        longest = max([longest, *delays])
    return FRAME_MS * (GRACE_FRAMES + longest)


def import_stream(run: PathLike, file: PathLike, name: str, *, overwrite: bool = False) -> pd.DataFrame:
    """Put a file's frames on the cache's grid as the stream `name`, and return the rows of `info` for it."""
    cache, path = Cache.open(as_path(run)), as_path(file)
    check_stream_name(name)
    with working_in(cache.run), stream_locked(cache.run, name):
        if cache.holds(name) and not overwrite and _is_finished(cache, name):
            raise UserError(f"{cache.run} already has a stream {name}. Choose another --name, or pass --overwrite.")
        with open_features(path, cache.cuts) as features:
            _write_stream(cache, name, features)
        with cache_locked(cache.run):
            run_folder.record_cache(cache, cache.run)
    count = len(features.shapes)
    say(f"{cache.run} now holds {name}, with {count} {'layer' if count == 1 else 'layers'}.")
    return info(cache.run, name)


def _is_finished(cache: Cache, name: str) -> bool:
    """An import that was cut short may simply be made again."""
    stream = cache.stream(name)
    return stream.kind != Kind.IMPORTED or cache.finished_layers(name) == stream.layers


def _settings(cache: Cache, features: FeatureFile) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "imported_from": features.path.name,
        "source_frame_rate": features.timing.frame_rate,
        "offset_ms": features.timing.offset_ms,
        "columns": features.columns,
        "lookahead_ms": features.lookahead_ms,
    }
    if cache.task == ASR:
        settings["frame_rates"] = dict.fromkeys(features.shapes, features.timing.frame_rate)
    elif delays := features.delays(int(cache.cuts["frames"].max())):
        settings["delays"] = dict.fromkeys(features.shapes, delays)
    return {setting: value for setting, value in settings.items() if value is not None}


def _write_stream(cache: Cache, name: str, features: FeatureFile) -> None:
    cache_writer.create_stream(cache, name, list(features.shapes), _settings(cache, features))
    for layer, shape in features.shapes.items():
        cache_writer.create_layer(cache, name, layer, shape.dims, shape.dtype)
    with progress(name, len(features.shapes)) as advance:
        for layer in features.shapes:
            with cache_writer.LayerWriter(cache, name, layer) as writer:
                for row, cut in enumerate(cache.cuts.itertuples()):
                    frames = features.read(layer, cut.cut)
                    writer.add(row, placed(frames, features.timing, cut.end - cut.start, cache.task == ASR))
            advance(1)
