"""Run folders that an earlier release wrote."""

import io

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import zarr

from tests.support.corpora import import_cue
from tests.support.models import change_one_weight
from tests.support.runs import merge_speakers, refused, unpacked, written_tables
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.encoders.wav2vec2 import Wav2Vec2
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.fitting import decode
from turnprobe.pipelines.run import audio
from turnprobe.pipelines.run.saved_models import load_model
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.study import making
from turnprobe.recognizers.training import Training


@pytest.mark.slow
def test_a_run_folder_of_format_version_1_opens_whole(tmp_path):
    run = unpacked("run_format_1", tmp_path)
    cache, curve = Cache.open(run), pd.read_csv(run / "results/curve.csv")
    assert cache.streams() == ["fbank", "prosody", "tiny"]
    assert set(pipelines.info(run)["state"]) == {"finished"}
    assert np.array_equal(cache.read_layer("tiny", "1"), zarr.open_array(run / "cache.zarr/tiny/1", mode="r")[:])
    assert pipelines.report(run).stat().st_size > 10_000
    assert pd.read_csv(run / "results/curve.csv").equals(curve)
    # Its results are made afresh, just as a new folder gets them.
    for out in (None, tmp_path / "afresh"):
        pipelines.probe(run, only="curve", detectors="logistic", collars=10, out=out)
    assert written_tables(run)["curve"] == written_tables(tmp_path / "afresh")["curve"]
    assert len(pd.read_csv(run / "results/curve.csv")) == len(curve)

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


STUDY = {"seed": 8, "detectors": "logistic", "collars": 10, "by": "age"}


@pytest.fixture
def turn_run(tmp_path):
    return unpacked("turn_run_d5536f9", tmp_path)


def extract_again(run, **options):
    return pipelines.extract(run.parent / "corpus", run, run.parent / "tiny", **options)


def forbid_encoding(monkeypatch):
    monkeypatch.setattr(Wav2Vec2, "states", lambda *_: pytest.fail("a cut was encoded again"))


def assert_close_tables(found, expected):
    assert found.keys() == expected.keys()
    for name, text in expected.items():
        tables = (pd.read_csv(io.StringIO(content)) for content in (found[name], text))
        pd.testing.assert_frame_equal(*tables, rtol=0, atol=1e-4 if name == "audit" else 1e-9)


def test_a_released_turn_run_keeps_its_streams_and_audit_and_shows_its_results_as_stored(turn_run, monkeypatch):
    tables, detector = written_tables(turn_run), (turn_run / "detector.json").read_text()
    forbid_encoding(monkeypatch)
    extract_again(turn_run, metadata=turn_run.parent / "speakers.csv")
    assert len(pipelines.audit(turn_run)) == 3
    assert "These results are from an earlier method" in pipelines.report(turn_run).read_text()
    assert (written_tables(turn_run), (turn_run / "detector.json").read_text()) == (tables, detector)
    monkeypatch.undo()
    assert len(pipelines.detect(turn_run, turn_run.parent / "corpus/call00.flac", channel=0)) >= 3


@pytest.mark.slow
def test_probe_makes_all_of_a_released_runs_results_afresh_and_says_so(turn_run, monkeypatch, plain_report, capsys):
    before = written_tables(turn_run)
    with monkeypatch.context() as patched:
        forbid_encoding(patched)
        extract_again(turn_run, metadata=turn_run.parent / "speakers.csv")
        pipelines.probe(turn_run, only="curve", **STUDY)
        assert "earlier method" in capsys.readouterr().err
        after = written_tables(turn_run)
        assert after.keys() == {*before, "comparisons"}
        assert all(after[name] != before[name] for name in ("curve", "features", "baselines", "endpointing"))
        patched.setattr(making, "make", lambda *given: given[-1] and pytest.fail("a result was made twice"))
        pipelines.probe(turn_run, **STUDY)
        pipelines.endpoint(turn_run)
    assert "earlier method" not in capsys.readouterr().err
    assert len(pipelines.detect(turn_run, turn_run.parent / "corpus/call00.flac", channel=0)) >= 3

    # From now on it knows every byte.
    change_one_weight(turn_run.parent / "tiny")
    with refused(turn_run, "has changed since tiny was extracted"):
        pipelines.LiveDetector(turn_run)


def test_a_released_run_tells_other_audio_by_its_fbank(turn_run, monkeypatch):
    call = turn_run.parent / "corpus/call01.flac"
    samples, rate = soundfile.read(call)
    signature, samples[10 * rate : 14 * rate] = audio.file_signature(call), 0
    soundfile.write(call, samples, rate)
    # As when a change misses the four blocks that the release sampled.
    sampled = audio.file_signature
    monkeypatch.setattr(audio, "file_signature", lambda path: signature if path == call else sampled(path))
    with refused(turn_run, "audio or annotations have changed"):
        extract_again(turn_run, metadata=turn_run.parent / "speakers.csv")


def test_a_released_runs_results_are_not_shown_once_their_inputs_change(turn_run, plain_report):
    import_cue(turn_run, "mine", 1.0, overwrite=True)
    assert not written_tables(turn_run)
    assert not (turn_run / "detector.json").exists()


def test_a_users_figure_in_a_released_run_is_kept_and_ours_are_not(turn_run, plain_report):
    (turn_run / "figures/curve.png").write_text("a figure of mine")
    pipelines.report(turn_run)
    assert [path.read_text() for path in turn_run.glob("figures/*")] == ["a figure of mine"]


def test_a_released_runs_results_are_not_shown_for_other_speakers(turn_run):
    merge_speakers(turn_run)
    for command in (pipelines.report, pipelines.LiveDetector):
        with refused(turn_run, "changed its cuts"):
            command(turn_run)


@pytest.mark.slow
def test_a_released_asr_run_keeps_its_streams_and_trained_models(tmp_path, monkeypatch):
    run = unpacked("asr_run_d5536f9", tmp_path)
    tables = written_tables(run)
    assert pipelines.report(run).is_file()
    with monkeypatch.context() as patched:
        forbid_encoding(patched)
        patched.setattr(Training, "run", lambda _: pytest.fail("a finished training was repeated"))
        extract_again(run, task="asr", limit=8)
        pipelines.film(run, seeds=1, epochs=1, preset="small", rate=1e-12)
    assert_close_tables(written_tables(run), tables)
    assert Cache.open(run).stream("tiny").model_digest

    # A model looks for its encoder where that was when it was trained.
    description = run / "models/film/learned-seed0/model.json"
    description.write_text(description.read_text().replace("/tmp/released/asr", tmp_path.as_posix()))
    assert pipelines.transcribe(description.parent, tmp_path / "corpus/call00.flac", channel=0)["text"].item()
