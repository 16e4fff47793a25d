import shutil

import pytest

from tests.support.runs import assert_same_run
from turnprobe import pipelines
from turnprobe.extract import Cache
from turnprobe.extract.cache.stored_layer import StoredLayer
from turnprobe.extract.encoders.wav2vec2 import Wav2Vec2
from turnprobe.extract.errors import DamagedCacheError


@pytest.fixture
def run(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "run")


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
        pipelines.probe(run, only="curve", encoders="tiny", layers=1, detectors="logistic", collars=10)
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
