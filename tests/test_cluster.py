"""Real `dask scheduler` and `dask worker` processes, on loopback."""

import socket
import time

import pandas as pd
import psutil
import pytest

from tests.support.dask_processes import dask_cluster
from tests.support.runs import assert_same_cache
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.pipelines.compute import cluster
from turnprobe.pipelines.compute import cluster_writing as cluster_filling
from turnprobe.pipelines.compute import jobs as scheduling
from turnprobe.pipelines.compute.cluster_writing import ClusterFiller

QUICK = {"only": "curve,baselines,similarity", "detectors": "logistic", "collars": 10}


@pytest.fixture(scope="module")
def two_workers():
    with dask_cluster(workers=2) as (address, workers):
        yield address, workers


def assert_same_tables(found, expected):
    assert found.keys() == expected.keys()
    for name, table in expected.items():
        pd.testing.assert_frame_equal(found[name], table, rtol=0, atol=1e-6)


@pytest.fixture(scope="module")
def tables(extracted, tmp_path_factory):
    return pipelines.probe(extracted, **QUICK, out=tmp_path_factory.mktemp("alone"), jobs=1)


def test_two_workers_share_the_shards_and_give_the_same_cache(
    two_workers, calls, tiny_encoder, asr_extracted, tmp_path, monkeypatch
):
    marked, mark = [], cluster_filling.cache_writer.mark_done
    monkeypatch.setattr(cluster_filling.cache_writer, "mark_done", lambda *a: marked.append(a[1:]) or mark(*a))
    monkeypatch.chdir(calls.parent)
    pipelines.extract(calls.name, tmp_path, tiny_encoder, task="asr", precision="float32", scheduler=two_workers[0])
    assert_same_cache(tmp_path, asr_extracted)
    first, second = (set(shards) for stream, layer, shards in marked if (stream, layer) == ("tiny", "2"))
    assert first and second and first.isdisjoint(second)


def test_two_workers_give_the_same_tables(two_workers, extracted, tables, tmp_path):
    assert_same_tables(pipelines.probe(extracted, **QUICK, out=tmp_path, scheduler=two_workers[0]), tables)


def test_a_worker_killed_during_probe_changes_nothing(extracted, tables, tmp_path, monkeypatch):
    wait = scheduling.next_finished
    with dask_cluster(workers=2) as (address, workers):

        def kill_one_at_work(client, futures):
            done = wait(client, futures)
            if workers[0].poll() is None and all(client.processing().values()):
                workers[0].kill()
            return done

        monkeypatch.setattr(scheduling, "next_finished", kill_one_at_work)
        assert_same_tables(pipelines.probe(extracted, **QUICK, out=tmp_path, scheduler=address), tables)
        assert workers[0].poll() is not None


def test_a_worker_with_another_turnprobe_or_no_sight_of_the_run_is_named(two_workers, tmp_path, monkeypatch):
    def connect(run):
        with cluster.connected(two_workers[0], run, 1, 1):
            pytest.fail("the workers were accepted")

    with pytest.raises(UserError, match=r"The worker tcp://127.0.0.1:\d+ cannot see .*absent"):
        connect(tmp_path / "absent")
    monkeypatch.setattr(cluster.metadata, "version", lambda name: "99.0")
    with pytest.raises(UserError, match=r"has turnprobe \S+, and this command 99.0"):
        connect(tmp_path)


def test_a_killed_worker_changes_nothing(two_workers, calls, tiny_encoder, asr_extracted, tmp_path, monkeypatch):
    (address, workers), wait = two_workers, cluster_filling.next_finished

    def kill_one_at_work(client, futures):
        if len(futures) == 2 and workers[0].poll() is None:
            time.sleep(0.1)
            workers[0].kill()
        return wait(client, futures)

    monkeypatch.setattr(cluster_filling, "next_finished", kill_one_at_work)
    pipelines.extract(calls, tmp_path / "run", tiny_encoder, task="asr", precision="float32", scheduler=address)
    assert workers[0].poll() is not None
    assert_same_cache(tmp_path / "run", asr_extracted)

    # With the last one gone too, the command gives up and says so.
    monkeypatch.setattr(cluster, "_LONGEST_WITHOUT_WORKERS_SECONDS", 1)
    monkeypatch.setattr(cluster_filling, "next_finished", lambda *given: workers[1].kill() or wait(*given))
    with pytest.raises(UserError, match=r"no worker for 1 s. Finished work is kept"):
        pipelines.extract(calls, tmp_path / "other", task="asr", scheduler=address)


def test_a_local_cluster_listens_on_loopback_only_and_gives_the_same_tables(extracted, tables, tmp_path):
    listening = set()

    def note_ports(_):
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            if process.status() != psutil.STATUS_ZOMBIE:
                listening.update(
                    link.laddr.ip for link in process.net_connections() if link.status == psutil.CONN_LISTEN
                )

    assert_same_tables(
        pipelines.probe(extracted, **QUICK, out=tmp_path, scheduler="local", jobs=2, on_curve=note_ports), tables
    )
    assert listening == {"127.0.0.1"}


def test_each_worker_of_a_host_gets_a_gpu_of_its_own(extracted):
    filler = ClusterFiller(None, Cache.open(extracted), None, ())
    workers = ["tcp://a:1", "tcp://a:2", "tcp://a:3", "tcp://b:1"]
    assert [filler._seat(worker, workers) for worker in workers] == [0, 1, 2, 0]
    assert filler._seat("tcp://a:9", ["tcp://a:1", "tcp://a:3", "tcp://a:9"]) == 1


def test_no_scheduler_is_one_message(extracted, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="No Dask scheduler answers"):
            pipelines.probe(extracted, out=tmp_path, scheduler=f"127.0.0.1:{unanswered.getsockname()[1]}")
