"""Run folders: those that a release wrote, and whether two agree."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from turnprobe.extract import Cache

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
    tables = [{path.name: path.read_text() for path in run.glob("results/*.csv")} for run in (found, expected)]
    assert tables[0] == tables[1]
    if tables[0]:
        assert pd.read_parquet(found / "predictions.parquet").equals(pd.read_parquet(expected / "predictions.parquet"))
