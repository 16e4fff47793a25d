"""Run folders: those that a release wrote, and whether two agree."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from turnprobe.extract import Cache, UserError
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.readings import AUDITED
from turnprobe.pipelines.study.study import Study

DATA = Path(__file__).parents[1] / "data"


def unpacked(name: str, folder: Path) -> Path:
    """Unpack an archive of tests/data into `folder`, and return its run."""
    shutil.unpack_archive(DATA / f"{name}.tar.xz", folder, filter="data")
    return folder / "run"


def assert_same_cache(found: Path, expected: Path) -> None:
    cache, wanted = Cache.open(found), Cache.open(expected)
    assert cache.streams() == wanted.streams()
    for stream in wanted.streams():
        for layer in wanted.layers(stream):
            np.testing.assert_array_equal(cache.read_layer(stream, layer), wanted.read_layer(stream, layer))


def assert_same_run(found: Path, expected: Path) -> None:
    assert_same_cache(found, expected)
    assert written_tables(found) == written_tables(expected)
    if written_tables(found):
        assert pd.read_parquet(found / "predictions.parquet").equals(pd.read_parquet(expected / "predictions.parquet"))


def heard_live(run: Path, stream: str, layer: str, rows: np.ndarray) -> np.ndarray:
    """Return the streaming reading that `probe` scores, at these rows of the cache."""
    study, source = Study(run), Source.of_layer(stream, layer)
    return Declared(study, study.key("test", {}, [source], reading=AUDITED)).heard_live(source, rows)


def snapshot(folder: Path) -> dict[Path, bytes | None]:
    """Return every entry under a folder, hidden ones too, with each file's bytes."""
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


@contextmanager
def refused(folder: Path, message: str) -> Iterator[None]:
    """Expect a refusal that leaves the folder as it was."""
    before = snapshot(folder)
    with pytest.raises(UserError, match=message):
        yield
    assert_unchanged(folder, before)


def assert_unchanged(folder: Path, before: dict[Path, bytes | None]) -> None:
    after = snapshot(folder)
    assert [path for path in {*before, *after} if before.get(path, "absent") != after.get(path, "absent")] == []


def written_tables(folder: Path) -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted(folder.glob("results/*.csv"))}


def merge_speakers(run: Path, count: int = 2) -> None:
    """Edit cuts.parquet, as a user might, so that the first few speakers are one."""
    cuts = pd.read_parquet(run / "cuts.parquet")
    merged = sorted(set(cuts["speaker"]))[:count]
    cuts.assign(speaker=cuts["speaker"].replace(merged, merged[0])).to_parquet(run / "cuts.parquet")
