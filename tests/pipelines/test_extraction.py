import errno
import json
import os
import shutil
from collections import namedtuple

import pytest

from tests.support.models import save_random_model
from tests.support.runs import assert_same_cache
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.cache.writer import LayerWriter


@pytest.fixture
def run(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "run")


@pytest.mark.slow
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
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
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


@pytest.mark.slow
def test_an_unknown_model_is_one_message_before_any_work(calls, tmp_path, turnprobe):
    done = turnprobe(
        "extract", calls, tmp_path, "--encoder", "nobody/nothing", env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    assert done.returncode == 2
    assert "nobody/nothing" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "cache.zarr").exists()
