"""Streams as HDF5: a frames × dimensions dataset per cut, and a group per layer if there are several."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from turnprobe.extract.cache.column_survey import ColumnSurvey
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats, Timing, frames_fit, is_layer_name
from turnprobe.extract.whole_files import replacing

_MOST_DIMS = 20_000


@dataclass(frozen=True)
class LayerShape:
    dims: int
    dtype: str  # to store it in
    frames: int  # of all cuts, at the file's rate


@dataclass(frozen=True)
class FeatureFile:
    """An open file that has sound frames for every cut."""

    path: Path
    timing: Timing
    groups: dict[str, h5py.Group]  # by layer, shallowest first
    shapes: dict[str, LayerShape]
    columns: list[str] | None
    lookahead_ms: float | None

    def read(self, layer: str, cut: str) -> Floats:
        """Return (frames, dims) at the file's rate, as float32."""
        return _rows_of(self.groups[layer][cut]).astype(np.float32, copy=False)

    def delays(self, grid_frames: int) -> list[int] | None:
        """Return `Timing.delays`, or None if the file states no look-ahead."""
        if self.lookahead_ms is None:
            return None
        ends_ms = self.timing.ends_ms(self.timing.count_for(grid_frames))
        return self.timing.delays(ends_ms + self.lookahead_ms, grid_frames)


@contextmanager
def open_features(path: Path, cuts: pd.DataFrame) -> Iterator[FeatureFile]:
    """Read and check the whole file first, so that a fault in it costs nothing cached."""
    try:
        source = h5py.File(path, "r")
    except OSError as error:
        raise UserError(f"{path} is missing, or is not a whole HDF5 file. Check the path.") from error
    with source:
        timing, groups = _timing(source, path), _layer_groups(source, path, cuts)
        shapes = {layer: _layer_shape(group, path, cuts, timing) for layer, group in groups.items()}
        columns = _column_names(source, path, {shape.dims for shape in shapes.values()})
        file = FeatureFile(path, timing, groups, shapes, columns, _lookahead_ms(source, path))
        for layer in groups:
            _check_values(file, layer, cuts)
        yield file


def write_features(path: Path, cache: Cache, stream: str, layers: Sequence[str], lookahead_ms: float | None) -> None:
    """Write layers as they are cached. A full disk raises OSError, and leaves `path` as it was."""
    rate, *other_rates = {cache.frame_rate(stream, layer) for layer in layers}
    if other_rates:
        raise UserError(f"The layers of {stream} have different frame rates. Export each rate's with --layers.")
    with replacing(path) as scratch, _DeferringFile(scratch) as disk, h5py.File(disk, "w") as output:
        output.attrs.update({"frame_rate": rate, "offset_ms": 500 / rate, "layers": list(layers)})
        if columns := cache.stream(stream).columns:
            output.attrs["columns"] = columns
        if lookahead_ms is not None:
            output.attrs["lookahead_ms"] = lookahead_ms
        for layer in layers:
            group = output.create_group(layer) if len(layers) > 1 else output
            stored = cache.stored(stream, layer)
            for row, cut in enumerate(cache.cuts["cut"]):
                group[cut] = stored.cut(row)
                disk.raise_failure()


class _DeferringFile(io.FileIO):
    """HDF5 crashes when it closes a file that it failed to write. So it is never told: the error waits here."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self._failure: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        size = len(remaining)
        while remaining and not self._failure:
            remaining = remaining[self._attempt(super().write, remaining) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        return self._attempt(super().truncate, size)

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def __exit__(self, *raised: Any) -> None:
        self.close()
        self.raise_failure()

    def _attempt(self, operation: Callable[[Any], int], argument: Any) -> int:
        try:
            return operation(argument)
        except OSError as error:
            self._failure = self._failure or error.with_traceback(None)
            return 0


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


def _column_names(source: h5py.File, path: Path, widths: set[int]) -> list[str] | None:
    if "columns" not in source.attrs:
        return None
    columns = _texts(source.attrs["columns"])
    if {len(set(columns)), len(columns)} != widths:
        raise UserError(f"{path}: the attribute columns must give each of the {max(widths)} columns its own name.")
    return columns


def _lookahead_ms(source: h5py.File, path: Path) -> float | None:
    lookahead = _number(source, path, "lookahead_ms")
    return lookahead if lookahead is not None and np.isfinite(lookahead) else None


def _layer_groups(source: h5py.File, path: Path, cuts: pd.DataFrame) -> dict[str, h5py.Group]:
    stated = _texts(source.attrs.get("layers", []))
    names = [name for name in source if source.get(name, getclass=True) is h5py.Group]
    if not names or cuts["cut"].iloc[0] in source:
        groups = {stated[0] if len(stated) == 1 else "0": source}
    else:
        natural = sorted(names, key=lambda n: [p.zfill(12) if p.isdecimal() else p for p in re.split(r"(\d+)", n)])
        groups = {name: source[name] for name in (stated if sorted(stated) == sorted(names) else natural)}
    if bad := [name for name in groups if not is_layer_name(name)]:
        raise UserError(f"{path}: {bad[0]!r} cannot name a layer. Use letters, digits, '.', '-' and '_'.")
    return groups


def _layer_shape(group: h5py.Group, path: Path, cuts: pd.DataFrame, timing: Timing) -> LayerShape:
    if missing := [cut for cut in cuts["cut"] if not isinstance(group.get(cut), h5py.Dataset)]:
        raise UserError(
            f"{path}: {group.name} has no dataset for {len(missing):,} of the run's {len(cuts):,} cuts, such as "
            f"{missing[0]}. Name one dataset after each cut in cuts.parquet."
        )
    widths, types, frames = set(), set(), 0
    for cut, seconds in zip(cuts["cut"], cuts["end"] - cuts["start"], strict=True):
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
        frames += len(dataset)
        if len(widths) > 1 or max(widths) > _MOST_DIMS:
            raise UserError(
                f"{place} has {dataset.shape[-1]:,} columns. Give all cuts the same number, up to {_MOST_DIMS:,}."
            )
    return LayerShape(widths.pop(), "float16" if types == {np.dtype("float16")} else "float32", frames)


def _check_values(file: FeatureFile, layer: str, cuts: pd.DataFrame) -> None:
    shape = file.shapes[layer]
    survey = ColumnSurvey(shape.frames, shape.dims)
    for cut in cuts["cut"]:
        dataset = file.groups[layer][cut]
        values = _rows_of(dataset)
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32, copy=False)
        if not np.isfinite(rounded).all():
            raise UserError(
                f"{file.path}: {dataset.name} holds NaN, or values too large for float32. "
                "Fill them in, as with 0 and a flag."
            )
        survey.add(values, rounded)
    if faults := survey.faults():
        column, reason = next(iter(faults.items()))
        name = repr(file.columns[column]) if file.columns else str(column)
        place = f" of layer {layer}" if len(file.groups) > 1 else ""
        others = f" Columns with such a fault: {len(faults):,} of {shape.dims:,}." if len(faults) > 1 else ""
        raise UserError(f"{file.path}: column {name}{place} {reason}{others}")


def _rows_of(dataset: h5py.Dataset) -> np.ndarray:
    return dataset[()].reshape(len(dataset), -1)
