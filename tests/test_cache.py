import errno
import json
import os
import shutil
from collections import namedtuple

import numpy as np
import pytest
import zarr

from tests.support.models import save_random_model
from tests.support.runs import assert_same_cache
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.cache.writer import LayerWriter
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


def test_a_full_disk_keeps_finished_work_and_the_same_command_resumes(
    calls, tiny_encoder, extracted, tmp_path, monkeypatch
):
    write, written = LayerWriter._write, []

    def until_full(writer, shard, buffer):
        if len(written) == 25:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written.append((writer.stream, writer.layer, shard))
        write(writer, shard, buffer)

    monkeypatch.setattr(LayerWriter, "_write", until_full)
    with pytest.raises(UserError, match="is full"):
        pipelines.extract(calls, tmp_path, tiny_encoder, precision="float32")
    assert set(pipelines.info(tmp_path)["state"]) == {"finished", "unfinished"}
    for attempt in (lambda: Cache.open(tmp_path).read_layer("tiny", "2"), lambda: pipelines.probe(tmp_path)):
        with pytest.raises(UserError, match="not finished"):
            attempt()

    before, written[:] = set(written), [None] * 26
    pipelines.extract(calls, tmp_path, tiny_encoder, precision="float32")
    assert before.isdisjoint(written)
    assert_same_cache(tmp_path, extracted)


def test_too_little_disk_is_an_error_before_any_work(calls, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    with pytest.raises(UserError, match=r"needs \d.\d MB more"):
        pipelines.extract(calls, tmp_path)
    assert Cache.open(tmp_path).streams() == []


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


def test_info_exits_1_on_damage(run, turnprobe):
    healthy = turnprobe("info", run)
    assert (healthy.returncode, "60 cuts by 12 speakers" in healthy.stdout) == (0, True)
    flip_a_byte(run / "cache.zarr/fbank/0/c/0/0")
    assert turnprobe("info", run).returncode == 1


def test_reordered_cuts_and_a_newer_format_are_refused(run):
    Cache.open(run).cuts[::-1].to_parquet(run / "cuts.parquet")
    with pytest.raises(DamagedCacheError, match="not the table"):
        _ = Cache.open(run).cuts
    zarr.open_group(run / "cache.zarr").attrs["format_version"] = 99
    with pytest.raises(UserError, match="Upgrade turnprobe"):
        Cache.open(run)


def test_further_encoders_and_layers_join_a_cache_whose_corpus_has_moved(run, calls, tmp_path):
    moved, second = shutil.copytree(calls, tmp_path / "moved"), save_random_model("hubert", tmp_path / "hubert")
    untouched = (run / "cache.zarr/tiny/0/c/0/0").stat().st_mtime_ns
    pipelines.extract(moved, run, f"other={second}", layers="2")
    pipelines.extract(moved, run, f"other={second}", layers=[0])
    assert Cache.open(run).layers("other") == ["0", "2"]
    assert (run / "cache.zarr/tiny/0/c/0/0").stat().st_mtime_ns == untouched
    assert json.loads((run / "manifest.json").read_text())["extract"]["streams"]["other"]["cached_layers"] == ["0", "2"]


def test_settings_that_disagree_are_named_and_change_nothing(run, calls, tiny_encoder, extracted, tmp_path):
    other = save_random_model("hubert", tmp_path / "tiny")
    shorter = shutil.copytree(calls, tmp_path / "shorter", ignore=shutil.ignore_patterns("call05*"))
    for corpus, options, message in (
        (calls, {"limit": 5}, "no --limit, and this command has --limit 5"),
        (calls, {"tail": 1.0}, "--tail 1.3"),
        (calls, {"encoders": tiny_encoder, "precision": "bfloat16"}, "precision float32"),
        (calls, {"encoders": other}, "extracted with encoder"),
        (calls, {"encoders": tiny_encoder, "layers": 7}, "no layer 7"),
        (calls, {"encoders": tmp_path / "nothing", "limit": 5, "overwrite": True}, "is not a folder"),
        (calls, {"encoders": f"prosody={other}"}, "cannot name a stream"),
        (calls, {"encoders": f"new={other}", "device": "abacus"}, "--device abacus"),
        (shorter, {}, "another corpus"),
    ):
        with pytest.raises(UserError, match=message):
            pipelines.extract(corpus, run, **options)
    assert_same_cache(run, extracted)
    assert len(pipelines.extract(calls, run, limit=5, overwrite=True)) == 5
    assert Cache.open(run).streams() == ["fbank", "prosody"]


def test_an_unknown_model_is_one_message_before_any_work(calls, tmp_path, turnprobe):
    done = turnprobe(
        "extract", calls, tmp_path, "--encoder", "nobody/nothing", env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    assert done.returncode == 2
    assert "nobody/nothing" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "cache.zarr").exists()
