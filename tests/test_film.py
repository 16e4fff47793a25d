import json
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from torch.nn import functional

from tests.support.asr_runs import added, contrast, import_cuts, noise, planted_asr_run, spelled, write_run
from tests.support.commands import stopped
from tests.support.devices import DEVICES
from turnprobe import pipelines
from turnprobe.analysis.asr.wer import wer
from turnprobe.extract import Cache, UserError
from turnprobe.pipelines.asr.saved_models import build_model
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.ctc import alphabet_of
from turnprobe.recognizers.film import PRESETS, SIDE, FilmModule
from turnprobe.recognizers.prosody_encoder import LESSON, ProsodyEncoder, agreement

QUICK = {"preset": "small", "jobs": 1, "encoder": "backbone"}


def size_of(module):
    return sum(weight.numel() for weight in module.parameters())


def test_the_paper_preset_has_the_papers_sizes():
    paper, layers = PRESETS["paper"], [str(number) for number in range(13)]
    head = {"alphabet": alphabet_of(["it's"]), "layers": layers, "dims": 768}
    head |= {"width": paper.width, "hidden": paper.hidden, "depth": paper.depth}
    modules = head | {"modulated": layers[1:], "side_dims": 64}
    baseline, null, learned = (
        build_model("film", settings) for settings in (head, modules, modules | {"listens": True})
    )
    assert size_of(null.films) == 1_228_056
    assert (round(size_of(baseline) / 1e6, 2), round(size_of(null) / 1e6, 2)) == (10.93, 12.16)
    assert size_of(null) == size_of(learned)

    batch = Batch.of([{name: torch.randn(5, 768) for name in layers} | {SIDE: torch.randn(5, 64)}])
    assert torch.equal(learned.eval()(batch), baseline.eval()(batch))


def test_a_module_starts_as_the_identity_and_follows_the_formula():
    module, h, p = FilmModule(6, 4), torch.randn(2, 5, 6), torch.randn(2, 5, 4)
    assert torch.equal(module(h, p), h)
    module.scale.data.fill_(0.7)
    gamma, beta = module.gamma_and_beta(functional.layer_norm(p, [4])).chunk(2, dim=-1)
    c, g = functional.layer_norm(h + gamma * h + beta, [6]), module.gate(torch.cat([h, p], dim=-1)).sigmoid()
    torch.testing.assert_close(module(h, p), h + np.tanh(0.7) * g * (c - h))
    torch.testing.assert_close(module(h, torch.zeros(4)), module(h, torch.zeros_like(p)))


def test_padding_changes_no_output_and_rho_counts_only_real_frames():
    settings = {"alphabet": alphabet_of([]), "layers": ["0", "1"], "dims": 6, "width": 8, "hidden": 8, "depth": 2}
    model = build_model("film", settings | {"modulated": ["1"], "side_dims": 3, "listens": True}).eval()
    model.films[0].scale.data.fill_(1)
    cuts = [{"0": torch.randn(n, 6), "1": torch.randn(n, 6), SIDE: torch.randn(n, 3)} for n in (7, 40)]
    torch.testing.assert_close(model(Batch.of(cuts))[0, :7], model(Batch.of(cuts[:1]))[0, :7])
    moved = [(model.films[0](cut["1"], cut[SIDE]) - cut["1"]).norm(dim=1) / cut["1"].norm(dim=1) for cut in cuts]
    assert model.residual_sums(Batch.of(cuts)).item() == approx(torch.cat(moved).sum().item())

    encoder, lessons = ProsodyEncoder().eval(), [{LESSON: torch.randn(n, 85)} for n in (15, 40)]
    torch.testing.assert_close(encoder(Batch.of(lessons))[0, :15], encoder(Batch.of(lessons[:1]))[0, :15])


def test_the_prosody_loss_and_agreement_skip_undefined_frames():
    lesson = torch.randn(30, 85)
    lesson[:, 81], lesson[::2, 80], lesson[::3, 82] = lesson[:, 81] > 0, torch.nan, torch.nan
    model, batch = ProsodyEncoder(), Batch.of([{LESSON: lesson}])
    found, wanted = (values.detach() for values in model.predictions(batch))
    squared = (found - lesson[:, 80:]).square().nanmean(dim=0)
    voicing = functional.binary_cross_entropy_with_logits(found[:, 1], lesson[:, 81])
    assert model.loss(batch).item() == approx((squared[0] + voicing + 0.5 * squared[2:].sum()).item())

    found[:, 1] = torch.randn(30)
    values, hits = agreement([(found[:11], wanted[:11]), (found[11:], wanted[11:])]), found[:, 1] > 0
    assert values["log_f0"] == approx(np.corrcoef(found[1::2, 0], lesson[1::2, 80])[0, 1])
    assert values["voicing"] == approx((2 * (hits * wanted[:, 1]).sum() / (hits.sum() + wanted[:, 1].sum())).item())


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


def test_noise_in_the_side_input_is_not_taken_for_information(run):
    import_cuts(run, "backbone", noise(run, 1, 0.1), added(spelled(run), noise(run, 2, 0.4)), overwrite=True)
    tables = pipelines.film(run, add="noise", epochs=5, rate=0.01, **QUICK)
    assert tables["wer"]["wer"].min() < 80
    assert contrast(tables, "learned - null_control").high > 0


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
