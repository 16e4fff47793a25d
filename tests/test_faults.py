import errno
import fcntl
import json
import shutil
import signal
import socket
import subprocess

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from filelock import SoftFileLease

from tests.support.commands import TURNPROBE, stopped
from tests.support.runs import assert_same_run
from tests.support.waiting import wait_until
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.lazy_rows import LazyRows
from turnprobe.extract.cache.stored_layer import StoredLayer
from turnprobe.extract.encoders.wav2vec2 import Wav2Vec2
from turnprobe.extract.errors import DamagedCacheError
from turnprobe.pipelines.run import locks, sources

QUICK = ["--only", "curve,baselines", "--detector", "logistic", "--collar", "10"]


@pytest.fixture
def run(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "run")


def test_a_kill_or_ctrl_c_and_the_same_command_end_as_an_undisturbed_run(calls, tiny_encoder, run, tmp_path):
    cut_short = tmp_path / "cut_short"
    extract = ["extract", calls, cut_short, "--encoder", tiny_encoder, "--precision", "float32"]
    assert stopped(extract, cut_short, "cache.zarr/fbank/0/c/1/0", signal.SIGKILL).returncode == -signal.SIGKILL
    pipelines.extract(calls, cut_short, tiny_encoder, precision="float32")

    interrupted = stopped(["probe", cut_short, *QUICK], cut_short, "parts/curve-*", signal.SIGINT)
    assert (interrupted.returncode, "Traceback" in interrupted.stderr) == (130, False), interrupted.stderr
    assert "the same command goes on" in interrupted.stderr
    killed = stopped(["probe", cut_short, *QUICK], cut_short, "parts/baseline-*", signal.SIGKILL)
    assert killed.returncode == -signal.SIGKILL
    for folder in (cut_short, run):
        pipelines.probe(folder, only="curve,baselines", detectors="logistic", collars=10)
    assert_same_run(cut_short, run)


def test_two_encoders_are_extracted_into_a_new_run_at_once(calls, tiny_encoder, extracted, tmp_path):
    both = [
        [TURNPROBE, "extract", calls, tmp_path, "--encoder", f"{name}={tiny_encoder}", "--precision", "float32"]
        for name in "ab"
    ]
    assert [command.wait() for command in [subprocess.Popen(arguments) for arguments in both]] == [0, 0]
    assert set(json.loads((tmp_path / "manifest.json").read_text())["extract"]["streams"]) == {
        "fbank",
        "prosody",
        "a",
        "b",
    }
    for stream, alike in (("a", "tiny"), ("b", "tiny"), ("prosody", "prosody")):
        np.testing.assert_allclose(
            Cache.open(tmp_path).read_layer(stream, 0), Cache.open(extracted).read_layer(alike, 0), atol=0.01
        )


def test_a_stream_has_one_writer_and_is_not_pulled_from_under_it(run, calls, tiny_encoder, capsys):
    with locks.stream_locked(run, "tiny"):
        with pytest.raises(UserError, match="Another command is writing tiny"):
            pipelines.extract(calls, run, tiny_encoder)
        with pytest.raises(UserError, match="Another command is writing tiny"):
            pipelines.extract(calls, run, limit=5, overwrite=True)
        assert len(pipelines.extract(calls, run)) == 60

    cache = Cache.open(run)
    cache_writer.create_layer(cache, "tiny", "0", 32, "float16")
    with (
        pytest.raises(UserError, match="replaced by another command"),
        cache_writer.LayerWriter(cache, "tiny", "0") as late,
    ):
        cache_writer.create_stream(cache, "tiny", ["0"], {})
        for row, frames in enumerate(cache.cuts["frames"]):
            late.add(row, np.zeros((frames, 32), np.float16))


def test_a_dead_jobs_lock_blocks_nothing_and_a_live_one_does_with_or_without_flock(tmp_path, monkeypatch):
    (tmp_path / ".probe.lock").write_text("4242\nnode17\n")
    with locks.working_in(tmp_path, "probe"):
        pass

    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    # The test sets how long a lease is waited for, so that a stalled machine cannot end a live one or save a dead one.
    acquire, asked, patience = SoftFileLease.acquire, [], 0
    monkeypatch.setattr(
        SoftFileLease, "acquire", lambda lock, seconds: asked.append(seconds) or acquire(lock, patience)
    )
    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 0.6)
    path = tmp_path / ".probe.lease"
    with locks.working_in(tmp_path, "probe"):
        lease, written = path.read_text(), path.stat().st_mtime_ns
        wait_until(lambda: path.stat().st_mtime_ns != written)  # The holder renews it.
        with (
            pytest.raises(UserError, match="Another command is running `turnprobe probe`"),
            locks.working_in(tmp_path, "probe"),
        ):
            pass
    assert socket.gethostname() in lease

    patience = 60
    path.write_text(lease.replace(socket.gethostname(), "node17"))
    with locks.working_in(tmp_path, "probe"):
        assert "node17" not in path.read_text()
    assert min(asked) > 0.6


def test_a_repeat_reads_no_shard_until_a_reader_meets_damage(run, calls, tiny_encoder, extracted, monkeypatch):
    # As with rot on a disk, the file's size and times will say that nothing happened.
    monkeypatch.setattr(StoredLayer, "_file_states", lambda layer: "unchanged")
    pipelines.extract(calls, run, tiny_encoder)
    with (run / "cache.zarr/tiny/1/c/0/0").open("r+b") as file:
        file.write(b"rot")
    with monkeypatch.context() as patched:
        patched.setattr(StoredLayer, "damaged_shards", lambda layer: pytest.fail("a shard was read"))
        pipelines.extract(calls, run, tiny_encoder)
    with pytest.raises(DamagedCacheError, match="extract` again to repair"):
        pipelines.probe(run, only="similarity")
    pipelines.extract(calls, run, tiny_encoder)
    assert_same_run(run, extracted)


def test_a_repair_encodes_only_the_batches_of_the_damaged_shard(run, calls, tiny_encoder, extracted, monkeypatch):
    states, encoded = Wav2Vec2.states, []
    monkeypatch.setattr(
        Wav2Vec2, "states", lambda encoder, batch, layers: encoded.extend(batch) or states(encoder, batch, layers)
    )
    (run / "cache.zarr/tiny/1/c/1/0").unlink()
    pipelines.extract(calls, run, tiny_encoder)
    assert 0 < len(encoded) < len(Cache.open(run).cuts)
    assert_same_run(run, extracted)


def test_a_gpu_out_of_memory_gets_smaller_batches(calls, tiny_encoder, extracted, tmp_path, monkeypatch):
    states, most = Wav2Vec2.states, 1

    def cramped(encoder, batch, layers):
        if len(batch) > most:
            raise torch.OutOfMemoryError
        return states(encoder, batch, layers)

    monkeypatch.setattr(Wav2Vec2, "states", cramped)
    pipelines.extract(calls, tmp_path / "run", tiny_encoder, precision="float32")
    np.testing.assert_allclose(
        Cache.open(tmp_path / "run").read_layer("tiny", 2), Cache.open(extracted).read_layer("tiny", 2), atol=0.01
    )
    most = 0
    with pytest.raises(UserError, match="One cut does not fit"):
        pipelines.extract(calls, tmp_path / "run", f"other={tiny_encoder}")


def test_moved_audio_is_found_with_audio_root_and_changed_audio_is_refused(calls, tmp_path, turnprobe):
    corpus = shutil.copytree(calls, tmp_path / "corpus")
    pipelines.extract(corpus, tmp_path / "run", limit=6)
    moved = corpus.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"is gone.*--audio-root"):
        pipelines.audit(tmp_path / "run")
    changed = shutil.copytree(moved, tmp_path / "changed")
    samples, rate = soundfile.read(changed / "call00.flac")
    soundfile.write(changed / "call00.flac", samples / 2, rate)
    with pytest.raises(UserError, match="has changed since"):
        pipelines.audit(tmp_path / "run", corpus=changed)
    assert turnprobe("audit", tmp_path / "run", "--audio-root", moved).returncode == 0


def test_any_rows_come_from_disk_as_from_memory(extracted):
    cache, rows = Cache.open(extracted), np.random.default_rng(0).integers(3000, size=(500, 3))
    for stream in ("tiny", "prosody"):
        whole, stored = cache.read_layer(stream, "0"), cache.stored(stream, "0")
        for index in (rows, np.arange(400, 2600), rows):
            assert np.array_equal(LazyRows(stored)[index], whole[index])
    picked = LazyRows(stored, (4, 1), np.array([7, -1, 2]))[np.arange(3)]
    assert np.array_equal(picked, [whole[7, [4, 1]], [0, 0], whole[2, [4, 1]]])


def test_layers_too_large_for_memory_give_the_same_tables_and_are_never_read_whole(extracted, tmp_path, monkeypatch):
    options = {"layers": 2, "detectors": "logistic", "collars": 10, "add": "prosody/vad"}
    expected = pipelines.probe(extracted, out=tmp_path / "memory", **options)
    monkeypatch.setattr(sources, "MOST_BYTES_LOADED", 0)
    monkeypatch.setattr(Cache, "read_layer", lambda *_: pytest.fail("a whole layer was read"))
    for name, table in pipelines.probe(extracted, out=tmp_path / "disk", **options).items():
        pd.testing.assert_frame_equal(table, expected[name], rtol=0, atol=1e-6)
    assert "reconstruction at most 600,000" in (tmp_path / "disk/report.html").read_text()
