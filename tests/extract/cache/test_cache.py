import shutil

import numpy as np
import pytest
import zarr

from tests.support.runs import assert_same_cache
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.errors import DamagedCacheError


@pytest.fixture
def run(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "run")


def test_the_documented_interface(extracted):
    cache = Cache.open(extracted)
    cut = cache.cuts.iloc[7]
    assert cache.streams() == ["fbank", "prosody", "tiny"]
    assert cache.layers("tiny") == ["0", "1", "2"]
    assert cache.columns("prosody")[:2] == ["f0_norm.mean", "f0_norm.max"]
    states = cache.read("tiny", "2", cut["cut"])
    assert (states.shape, states.dtype) == ((int((cut["end"] - cut["start"]) * 25 + 1e-6), 32), np.float32)
    assert cache.pauses["cut"].isin(cache.cuts["cut"]).all()

    plain = zarr.open_group(extracted / "cache.zarr", mode="r")
    assert plain.attrs["format_version"] == 1
    assert (plain["tiny/2"].dtype, plain["prosody/0"].dtype) == (np.float16, np.float32)
    np.testing.assert_array_equal(plain["tiny/2"][cache.offsets[7] : cache.offsets[8]], states)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-50]),
    "altered": flip_a_byte,
    "undescribed": lambda path: (path.parents[2] / "zarr.json").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_never_read_and_repaired(damage, run, calls, tiny_encoder, extracted):
    last = Cache.open(run).grid(25).shard_count - 1
    DAMAGE[damage](run / f"cache.zarr/tiny/1/c/{last}/0")
    assert pipelines.info(run)["state"].tolist() == ["finished"] * 3 + ["damaged", "finished"]
    with pytest.raises(DamagedCacheError):
        Cache.open(run).read_layer("tiny", "1")
    pipelines.extract(calls, run, tiny_encoder)
    assert_same_cache(run, extracted)


def test_reordered_cuts_and_a_newer_format_are_refused(run):
    Cache.open(run).cuts[::-1].to_parquet(run / "cuts.parquet")
    with pytest.raises(DamagedCacheError, match="not the table"):
        _ = Cache.open(run).cuts
    zarr.open_group(run / "cache.zarr").attrs["format_version"] = 99
    with pytest.raises(UserError, match="Upgrade turnprobe"):
        Cache.open(run)
