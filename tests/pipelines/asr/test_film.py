import json
import shutil
import signal

import pandas as pd
import pytest
from pytest import approx

from tests.support.asr_runs import added, contrast, import_cuts, noise, planted_asr_run, spelled, write_run
from tests.support.commands import stopped
from tests.support.devices import DEVICES
from turnprobe import pipelines
from turnprobe.analysis.wer import wer
from turnprobe.extract import Cache, UserError

QUICK = {"preset": "small", "jobs": 1, "encoder": "backbone"}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    run = planted_asr_run(tmp_path_factory.mktemp("film") / "run")
    import_cuts(run, "backbone", noise(run, 1), noise(run, 2))
    import_cuts(run, "answer", added(spelled(run), noise(run, 3, 0.05)))
    import_cuts(run, "noise", noise(run, 4))
    return run


@pytest.fixture
def run(planted, tmp_path):
    return shutil.copytree(planted, tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_an_answer_only_in_the_side_input_is_found(run, device):
    tables = pipelines.film(run, add="answer", epochs=10, rate=0.01, device=device, **QUICK)
    for name in ("learned - null_control", "substitute - learned", "time_shuffle - learned", "zero - learned"):
        found = contrast(tables, name)
        assert found.p_adjusted < 0.05
        assert (found.high < -20) if name.startswith("learned") else (found.low > 20)
    assert contrast(tables, "null_control - baseline").p_adjusted > 0.05

    hypotheses, cuts = pd.read_parquet(run / "hypotheses.parquet"), Cache.open(run).cuts
    assert set(hypotheses["speaker"]).isdisjoint(cuts["speaker"][cuts["split"] != "test"])
    for row in pd.read_csv(run / "results/wer.csv").itertuples():
        rows = hypotheses.query("condition == @row.condition and seed == @row.seed")
        assert row.wer == approx(wer(rows["reference"], rows["hypothesis"]))
    assert set(zip(tables["rho"]["condition"], tables["rho"]["layer"], strict=True)) == {
        ("null_control", "1"),
        ("learned", "1"),
    }
    page = (run / "report.html").read_text()
    for answer in ("The mechanism, fed zeros, makes no", "The information in answer lowers", "model depends on answer"):
        assert answer in page
    assert (run / "figures/rho_film.png").is_file()


@pytest.mark.slow
def test_noise_in_the_side_input_is_not_taken_for_information(run):
    import_cuts(run, "backbone", noise(run, 1, 0.1), added(spelled(run), noise(run, 2, 0.4)), overwrite=True)
    tables = pipelines.film(run, add="noise", epochs=5, rate=0.01, **QUICK)
    assert tables["wer"]["wer"].min() < 80
    assert contrast(tables, "learned - null_control").high > 0


@pytest.mark.slow
def test_a_killed_command_resumes_to_the_same_result(run, turnprobe):
    options = ["--encoder", "backbone", "--add", "answer", "--seeds", "1", "--epochs", "6", "--limit", "32"]
    options += ["--jobs", "1", "--device", "cpu"]
    checkpoint = "models/film/null_control-seed0/checkpoint.safetensors"
    assert stopped(["film", run, *options], run, checkpoint, signal.SIGKILL).returncode == -signal.SIGKILL
    done = turnprobe("film", run, *options)
    assert "cover the test set only" in done.stdout
    assert "learned, seed 0" not in done.stderr

    pipelines.film(run, add="answer", seeds=1, epochs=6, limit=32, device="cpu", out=run / "whole", **QUICK)
    for path in (run / "whole/models/film").glob("*/model.safetensors"):
        assert path.read_bytes() == (run / path.relative_to(run / "whole")).read_bytes()
    assert (run / "whole/results/wer.csv").read_text() == (run / "results/wer.csv").read_text()


@pytest.mark.slow
def test_settings_never_mix_and_holm_covers_several_runs(run, tmp_path):
    tiny = QUICK | {"add": "answer", "seeds": 1, "limit": 8}
    pipelines.film(run, epochs=1, **tiny)
    with pytest.raises(UserError, match=r"made with --epochs 1, and this command has 2.*--out.*--overwrite"):
        pipelines.film(run, epochs=2, **tiny)
    second = shutil.copytree(run, tmp_path / "second")
    contrasts = pipelines.film([run, second], epochs=1, **tiny)["contrasts"]
    assert len(contrasts) == 10
    assert json.loads((second / "manifest.json").read_text())["asr"]["film"]["corrected_over_runs"] == 2
    with pytest.raises(UserError, match="backbone, which was imported"):
        pipelines.transcribe(run / "models/film/learned-seed0", [])


@pytest.mark.slow
def test_unfit_caches_are_explained(run, extracted, tmp_path, capsys):
    with pytest.raises(UserError, match=r"own frame rate.*holds turns at a frame rate of 25 Hz.*--task asr"):
        pipelines.film(extracted)
    with pytest.raises(UserError, match=r"probe` needs turns.*--task turns"):
        pipelines.probe(run)
    with pytest.raises(UserError, match=r"has answer, backbone, noise. Name the backbone"):
        pipelines.film(run)
    cuts = Cache.open(run).cuts
    with pytest.raises(UserError, match="has no transcripts"):
        pipelines.film(write_run(tmp_path / "silent", cuts.assign(text="")))

    import_cuts(run, "slow", [frames[::4] for frames in spelled(run)], frame_rate=12.5)
    with pytest.raises(UserError, match=r"too long for its audio. u\d+ needs \d+ frames.*slow, 12.5 Hz"):
        pipelines.film(run, encoder="slow", add="noise")

    row = cuts.index[cuts["split"] == "train"][0]
    wordy = write_run(tmp_path / "wordy", cuts.assign(text=cuts["text"].mask(cuts.index == row, "ab " * 40)))
    import_cuts(wordy, "backbone", noise(run, 0))
    pipelines.film(wordy, add="backbone", seeds=1, epochs=1, **QUICK)
    assert f"too long for its audio. {cuts['cut'][row]} needs 119 frames" in capsys.readouterr().err
