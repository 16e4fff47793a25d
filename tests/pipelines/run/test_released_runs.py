"""Run folders that an earlier release wrote."""

import numpy as np
import pandas as pd
import pytest
import torch
import zarr

from tests.support.runs import unpacked
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.fitting import decode
from turnprobe.pipelines.asr.saved_models import load_model
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers.training import Training


@pytest.mark.slow
def test_a_run_folder_of_format_version_1_opens_whole(tmp_path):
    run = unpacked("run_format_1", tmp_path)
    cache, curve = Cache.open(run), pd.read_csv(run / "results/curve.csv")
    assert cache.streams() == ["fbank", "prosody", "tiny"]
    assert set(pipelines.info(run)["state"]) == {"finished"}
    assert np.array_equal(cache.read_layer("tiny", "1"), zarr.open_array(run / "cache.zarr/tiny/1", mode="r")[:])
    assert pipelines.report(run).stat().st_size > 10_000
    # Its finished parts are taken as they are, and its cache still gives what it gave.
    for out in (None, tmp_path / "afresh"):
        pipelines.probe(run, only="curve", detectors="logistic", collars=10, out=out)
        pd.testing.assert_frame_equal(
            pd.read_csv((out or run) / "results/curve.csv"), curve, rtol=0, atol=0.01 if out else 0
        )

    description = run / "cache.zarr/zarr.json"
    description.write_text(description.read_text().replace('"format_version": 1', '"format_version": 2'))
    for command in (pipelines.info, pipelines.probe, pipelines.report):
        with pytest.raises(UserError, match=r"format version 2.*Upgrade turnprobe"):
            command(run)


def test_an_asr_run_of_format_version_1_keeps_its_trainings_and_models(tmp_path, monkeypatch):
    run = unpacked("asr_run_format_1", tmp_path)
    wer, written = pd.read_csv(run / "results/wer.csv"), pd.read_parquet(run / "hypotheses.parquet")
    assert set(pipelines.info(run)["state"]) == {"finished"}
    monkeypatch.setattr(Training, "run", lambda _: pytest.fail("a finished training was repeated"))
    pipelines.delta(run, "a", "b", "c", seeds=1, preset="small")
    pd.testing.assert_frame_equal(pd.read_csv(run / "results/wer.csv"), wer)

    model, described = load_model(run / "models/delta/concat-seed0")
    dataset = Dataset((run,), {name: Source(**fields) for name, fields in described["inputs"].items()})
    found = decode(model, dataset, np.flatnonzero(Cache.open(run).cuts["split"] == "test"), torch.device("cpu"))
    assert [hypothesis.text for hypothesis in found] == written.query("condition == 'concat'")["hypothesis"].tolist()
    assert all(hypothesis.text for hypothesis in found)
