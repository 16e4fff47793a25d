"""Real `dask scheduler` and `dask worker` processes, on loopback."""

import contextlib
import os
import shutil
import signal
import socket

import pandas as pd
import psutil
import pytest

from tests.support.dask_processes import dask_cluster
from tests.support.runs import assert_same_cache
from tests.support.waiting import wait_until
from turnprobe import pipelines
from turnprobe.extract import UserError
from turnprobe.pipelines.compute import cluster, cluster_writing
from turnprobe.pipelines.compute import jobs as scheduling
from turnprobe.pipelines.compute.cluster_writing import ClusterWriter

QUICK = {"only": "curve,baselines,similarity", "detectors": "logistic", "collars": 10}


@pytest.fixture(scope="module")
def two_workers():
    """The address of a cluster that no test harms."""
    with dask_cluster(workers=2) as (address, _):
        yield address


@pytest.fixture
def doomed():
    """The address and the worker processes of a cluster for one test."""
    with dask_cluster(workers=2) as started:
        yield started


def kill_one_at_work(client, workers):
    """Kill a worker while it runs a task, and return whether there was one."""

    def halt_if_at_work(dask_worker):
        if dask_worker.state.executing:
            os.kill(os.getpid(), signal.SIGKILL)

    for address in client.nthreads():
        if client.run(halt_if_at_work, workers=[address], on_error="ignore") != {address: None}:
            wait_until(lambda: any(worker.poll() is not None for worker in workers))
            return True
    return False


def killing_one_first(next_finished, workers):
    """Return a `next_finished` that kills one of the workers as soon as it has work."""

    def wait(client, futures):
        if all(worker.poll() is None for worker in workers):
            wait_until(lambda: kill_one_at_work(client, workers) or all(future.done() for future in futures))
        return next_finished(client, futures)

    return wait


def assert_same_tables(found, expected):
    assert found.keys() == expected.keys()
    for name, table in expected.items():
        pd.testing.assert_frame_equal(found[name], table, rtol=0, atol=1e-6)


@pytest.fixture(scope="module")
def tables(extracted, tmp_path_factory):
    return pipelines.probe(extracted, **QUICK, out=tmp_path_factory.mktemp("alone"), jobs=1)


@pytest.mark.slow
def test_two_workers_share_the_shards_and_give_the_same_cache(
    two_workers, calls, tiny_encoder, asr_extracted, tmp_path, monkeypatch
):
    marked, mark = [], cluster_writing.mark_done
    monkeypatch.setattr(cluster_writing, "mark_done", lambda *a: marked.append(a[1:]) or mark(*a))
    monkeypatch.chdir(calls.parent)
    pipelines.extract(calls.name, tmp_path, tiny_encoder, task="asr", precision="float32", scheduler=two_workers)
    assert_same_cache(tmp_path, asr_extracted)
    first, second = (set(shards) for stream, layer, shards in marked if (stream, layer) == ("tiny", "2"))
    assert first and second and first.isdisjoint(second)


@pytest.mark.slow
def test_two_workers_give_the_same_audit(two_workers, extracted, tmp_path, monkeypatch):
    for name in ("one", "two"):
        shutil.copytree(extracted, tmp_path / name)
    marked, mark = [], cluster_writing.mark_done
    monkeypatch.setattr(cluster_writing, "mark_done", lambda *a: marked.append(a) or mark(*a))
    alone = pipelines.audit(tmp_path / "one", frames=15, jobs=1)
    assert pipelines.audit(tmp_path / "two", frames=15, scheduler=two_workers).equals(alone)
    for name in ("prefixes", "placebo"):
        assert_same_cache(tmp_path / "two/audit" / name, tmp_path / "one/audit" / name)
    assert sum(cache.run.name == "prefixes" and layer == "2" for cache, _, layer, _ in marked) == 2


@pytest.mark.slow
def test_two_workers_give_the_same_tables(two_workers, extracted, tables, tmp_path):
    assert_same_tables(pipelines.probe(extracted, **QUICK, out=tmp_path, scheduler=two_workers), tables)


@pytest.mark.slow
def test_a_worker_killed_during_probe_changes_nothing(doomed, extracted, tables, tmp_path, monkeypatch):
    address, workers = doomed
    monkeypatch.setattr(scheduling, "next_finished", killing_one_first(scheduling.next_finished, workers))
    assert_same_tables(pipelines.probe(extracted, **QUICK, out=tmp_path, scheduler=address), tables)
    assert [worker.poll() for worker in workers].count(-signal.SIGKILL) == 1


@pytest.mark.slow
def test_a_worker_with_another_turnprobe_or_no_sight_of_the_run_is_named(two_workers, tmp_path, monkeypatch):
    def connect(run):
        with cluster.connected(two_workers, run, 1, 1):
            pytest.fail("the workers were accepted")

    with pytest.raises(UserError, match=r"The worker tcp://127.0.0.1:\d+ cannot see .*absent"):
        connect(tmp_path / "absent")
    monkeypatch.setattr(cluster.metadata, "version", lambda name: "99.0")
    with pytest.raises(UserError, match=r"has turnprobe \S+, and this command 99.0"):
        connect(tmp_path)


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(doomed, calls, tiny_encoder, asr_extracted, tmp_path, monkeypatch):
    (address, workers), wait = doomed, cluster_writing.next_finished
    kill_and_wait = killing_one_first(wait, workers)

    def kill_once_both_have_shards(client, futures):
        return (kill_and_wait if len(futures) == 2 else wait)(client, futures)

    monkeypatch.setattr(cluster_writing, "next_finished", kill_once_both_have_shards)
    pipelines.extract(calls, tmp_path / "run", tiny_encoder, task="asr", precision="float32", scheduler=address)
    (survivor,) = (worker for worker in workers if worker.poll() is None)
    assert_same_cache(tmp_path / "run", asr_extracted)

    # With the last one gone too, the command gives up and says so.
    monkeypatch.setattr(cluster, "_LONGEST_WITHOUT_WORKERS_SECONDS", 1)
    monkeypatch.setattr(cluster_writing, "next_finished", lambda *given: survivor.kill() or wait(*given))
    with pytest.raises(UserError, match=r"no worker for 1 s. Finished work is kept"):
        pipelines.extract(calls, tmp_path / "other", task="asr", scheduler=address)


@pytest.mark.slow
def test_a_local_cluster_listens_on_loopback_only_and_gives_the_same_tables(extracted, tables, tmp_path):
    listening, earlier = set(), set(psutil.Process().children(recursive=True))

    def note_ports(_):
        for process in {psutil.Process(), *psutil.Process().children(recursive=True)} - earlier:
            with contextlib.suppress(psutil.NoSuchProcess):  # It may end between the listing and the question.
                links = process.net_connections()
                listening.update(link.laddr.ip for link in links if link.status == psutil.CONN_LISTEN)

    assert_same_tables(
        pipelines.probe(extracted, **QUICK, out=tmp_path, scheduler="local", jobs=2, on_curve=note_ports), tables
    )
    assert listening == {"127.0.0.1"}


def test_each_worker_of_a_host_gets_a_gpu_of_its_own():
    writer = ClusterWriter(None)
    workers = ["tcp://a:1", "tcp://a:2", "tcp://a:3", "tcp://b:1"]
    assert [writer.number_on_host(worker, workers) for worker in workers] == [0, 1, 2, 0]
    assert writer.number_on_host("tcp://a:9", ["tcp://a:1", "tcp://a:3", "tcp://a:9"]) == 1


def test_no_scheduler_is_one_message(extracted, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="No Dask scheduler answers"):
            pipelines.probe(extracted, out=tmp_path, scheduler=f"127.0.0.1:{unanswered.getsockname()[1]}")
