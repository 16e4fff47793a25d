import errno
import fcntl
import json
import shutil
import socket
import subprocess

import numpy as np
import pytest
from filelock import SoftFileLease

from tests.support.commands import TURNPROBE
from tests.support.waiting import wait_until
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.pipelines.run import locks


@pytest.fixture
def run(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "run")


@pytest.mark.slow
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
        cache_writer.create_stream(cache, Stream("tiny", Kind.IMPORTED, "another", ["0"]))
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
