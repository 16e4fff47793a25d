"""`turnprobe import` and `export`: streams as HDF5, with a frames × dimensions dataset per cut."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import ASR, TURNS
from turnprobe.extract.cache.reading import Cache, check_stream_name
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import (
    FRAME_MS,
    GRACE_FRAMES,
    Floats,
    Timing,
    frames_fit,
    is_layer_name,
    placed,
)
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.console import progress, say
from turnprobe.pipelines.inspection import info
from turnprobe.pipelines.options import Names, listed
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.audit import known_delays
from turnprobe.pipelines.run.files import PathLike, as_path
from turnprobe.pipelines.run.locks import cache_locked, stream_locked, working_in

_MOST_DIMS = 20_000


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
    settings, (rate, *other_rates) = cache.settings(stream), {cache.frame_rate(stream, layer) for layer in chosen}
    if other_rates:
        raise UserError(f"The layers of {stream} have different frame rates. Export each rate's with --layers.")
    with replacing(path) as scratch, h5py.File(scratch, "w") as output:
        output.attrs.update({"frame_rate": rate, "offset_ms": 500 / rate, "layers": chosen})
        if "columns" in settings:
            output.attrs["columns"] = settings["columns"]
        if cache.task == TURNS and None not in (delays := [known_delays(cache, stream, layer) for layer in chosen]):
            output.attrs["lookahead_ms"] = FRAME_MS * (GRACE_FRAMES + max(max(own or [0]) for own in delays))
        for layer in chosen:
            group = output.create_group(layer) if len(chosen) > 1 else output
            stored = cache.stored(stream, layer)
            for row, cut in enumerate(cache.cuts["cut"]):
                group[cut] = stored.cut(row)
    say(f"Wrote {len(chosen)} of {stream}'s layers for {len(cache.cuts):,} cuts to {path}.")
    return cache.cuts


def import_stream(run: PathLike, file: PathLike, name: str, *, overwrite: bool = False) -> pd.DataFrame:
    """Put a file's frames on the cache's grid as the stream `name`, and return the rows of `info` for it."""
    cache, path = Cache.open(as_path(run)), as_path(file)
    check_stream_name(name)
    with working_in(cache.run), stream_locked(cache.run, name), _opened(path) as source:
        if cache.holds(name) and not overwrite and _is_finished(cache, name):
            raise UserError(f"{cache.run} already has a stream {name}. Choose another --name, or pass --overwrite.")
        timing, groups = _timing(source, path), _layer_groups(source, path, cache)
        # Everything is read once before anything is written, so that a fault in the file costs nothing cached.
        shapes = {layer: _check_layer(cache, group, timing, path) for layer, group in groups.items()}
        settings: dict[str, Any] = {
            "imported_from": path.name,
            "source_frame_rate": timing.frame_rate,
            "offset_ms": timing.offset_ms,
        }
        settings |= _optional_settings(source, path, {dims for dims, _ in shapes.values()})
        if cache.task == ASR:
            settings["frame_rates"] = dict.fromkeys(groups, timing.frame_rate)
        elif "lookahead_ms" in settings:
            longest = int(cache.cuts["frames"].max())
            delays = timing.delays(timing.ends_ms(timing.count_for(longest)) + settings["lookahead_ms"], longest)
            settings["delays"] = dict.fromkeys(groups, delays)

        cache_writer.create_stream(cache, name, list(groups), settings)
        for layer, shape in shapes.items():
            cache_writer.create_layer(cache, name, layer, *shape)
        with progress(name, len(groups)) as advance:
            for layer, group in groups.items():
                with cache_writer.LayerWriter(cache, name, layer) as writer:
                    for row, cut in enumerate(cache.cuts.itertuples()):
                        writer.add(
                            row, placed(_frames_of(group[cut.cut]), timing, cut.end - cut.start, cache.task == ASR)
                        )
                advance(1)
        with cache_locked(cache.run):
            run_folder.record_cache(cache, cache.run)
    say(f"{cache.run} now holds {name}, with {len(groups)} {'layer' if len(groups) == 1 else 'layers'}.")
    return info(cache.run, name)


def _is_finished(cache: Cache, name: str) -> bool:
    """An import that was cut short may simply be made again."""
    settings = cache.settings(name)
    return "imported_from" not in settings or cache.finished_layers(name) == settings["layers"]


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        source = h5py.File(path, "r")
    except OSError as error:
        raise UserError(f"{path} is missing, or is not a whole HDF5 file. Check the path.") from error
    with source:
        yield source


def _number(source: h5py.File, path: Path, attribute: str, default: float | None = None) -> float | None:
    if attribute not in source.attrs:
        return default
    try:
        value = float(np.asarray(source.attrs[attribute]).item())
    except ValueError:
        value = np.nan
    if np.isnan(value):
        raise UserError(f"{path}: the root attribute {attribute} is {source.attrs[attribute]!r}. Make it a number.")
    return value


def _timing(source: h5py.File, path: Path) -> Timing:
    rate = _number(source, path, "frame_rate")
    if rate is None or not 0 < rate <= 16_000:
        raise UserError(f"{path} needs the root attribute frame_rate: its frames a second, such as 50.")
    offset_ms = _number(source, path, "offset_ms", default=500 / rate) or 0.0
    if not np.isfinite(offset_ms):
        raise UserError(f"{path}: offset_ms is {offset_ms}. Give the centre of the first frame, in milliseconds.")
    return Timing(rate, offset_ms)


def _texts(attribute: Any) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in np.ravel(attribute)]


def _optional_settings(source: h5py.File, path: Path, widths: set[int]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if "columns" in source.attrs:
        settings["columns"] = _texts(source.attrs["columns"])
        if {len(set(settings["columns"])), len(settings["columns"])} != widths:
            raise UserError(f"{path}: the attribute columns must give each of the {max(widths)} columns its own name.")
    if (lookahead := _number(source, path, "lookahead_ms")) is not None and np.isfinite(lookahead):
        settings["lookahead_ms"] = lookahead
    return settings


def _layer_groups(source: h5py.File, path: Path, cache: Cache) -> dict[str, h5py.Group]:
    stated = _texts(source.attrs.get("layers", []))
    names = [name for name in source if source.get(name, getclass=True) is h5py.Group]
    if not names or cache.cuts["cut"].iloc[0] in source:
        groups = {stated[0] if len(stated) == 1 else "0": source}
    else:
        natural = sorted(names, key=lambda n: [p.zfill(12) if p.isdecimal() else p for p in re.split(r"(\d+)", n)])
        groups = {name: source[name] for name in (stated if sorted(stated) == sorted(names) else natural)}
    if bad := [name for name in groups if not is_layer_name(name)]:
        raise UserError(f"{path}: {bad[0]!r} cannot name a layer. Use letters, digits, '.', '-' and '_'.")
    return groups


def _check_layer(cache: Cache, group: h5py.Group, timing: Timing, path: Path) -> tuple[int, str]:
    """Return the layer's width and the type to store it in."""
    if missing := [cut for cut in cache.cuts["cut"] if not isinstance(group.get(cut), h5py.Dataset)]:
        raise UserError(
            f"{path}: {group.name} has no dataset for {len(missing):,} of the run's {len(cache.cuts):,} cuts, such as "
            f"{missing[0]}. Name one dataset after each cut in cuts.parquet."
        )
    widths, types = set(), set()
    for cut, seconds in zip(cache.cuts["cut"], cache.cuts["end"] - cache.cuts["start"], strict=True):
        dataset, expected = group[cut], seconds * timing.frame_rate
        place = f"{path}: {dataset.name}"
        if dataset.ndim not in (1, 2) or dataset.dtype.kind not in "fiub" or not dataset.size:
            raise UserError(f"{place} is {dataset.shape} of {dataset.dtype}. Store frames × dimensions of numbers.")
        if not frames_fit(len(dataset), seconds, timing.frame_rate):
            raise UserError(
                f"{place} has {len(dataset):,} frames, but {seconds:.2f} s at {timing.frame_rate:g} Hz make "
                f"{expected:,.0f}. Check frame_rate, put frames first, and drop any padding."
            )
        widths.add(dataset.size // len(dataset))
        types.add(dataset.dtype)
        if len(widths) > 1 or max(widths) > _MOST_DIMS:
            raise UserError(
                f"{place} has {dataset.shape[-1]:,} columns. Give all cuts the same number, up to {_MOST_DIMS:,}."
            )
        if not np.isfinite(_frames_of(dataset)).all():
            raise UserError(f"{place} holds NaN, or values too large for float32. Fill them in, as with 0 and a flag.")
    return widths.pop(), "float16" if types == {np.dtype("float16")} else "float32"


def _frames_of(dataset: h5py.Dataset) -> Floats:
    with np.errstate(over="ignore"):
        return dataset[()].astype(np.float32).reshape(len(dataset), -1)
