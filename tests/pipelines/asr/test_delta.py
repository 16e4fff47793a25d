import json
import re
import shutil

import numpy as np
import pytest
import soundfile
import torch
import transformers
from pytest import approx

from tests.support.asr_runs import added, contrast, import_cuts, noise, planted_asr_run, spelled
from tests.support.devices import DEVICES
from tests.support.models import save_random_model
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError

EIGHT = {"reference", "tuned", "concat", "weighted", "cross_attention", "concat_tuned", "moe", "concat_null"}
QUICK = {"preset": "small", "jobs": 1}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """The words are only in B − C: in B itself they drown in what it shares with C."""
    run = planted_asr_run(tmp_path_factory.mktemp("delta") / "run")
    shared = [noise(run, seed, 5.0) for seed in (1, 2)]
    import_cuts(run, "a", noise(run, 0))
    import_cuts(run, "b", shared[0], added(shared[1], spelled(run), noise(run, 3, 0.05)))
    import_cuts(run, "c", *shared)
    import_cuts(run, "elsewhere", shared[0], added(shared[1], noise(run, 4)))
    return run


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_an_answer_only_in_the_difference_is_found(planted, device, tmp_path):
    run, out = shutil.copytree(planted, tmp_path / "run"), tmp_path / "out"
    options = QUICK | {"epochs": 6, "rate": 0.05, "out": out, "device": device}
    tables = pipelines.delta(run, "a", "b", "c", cross_domain="elsewhere", **options)
    assert set(tables["wer"]["condition"]) == EIGHT | {"concat_from_elsewhere"}
    for control in ("reference", "concat_null", "concat_tuned", "tuned"):
        assert contrast(tables, f"concat - {control}").high < -30
        assert contrast(tables, f"concat - {control}").p_adjusted < 0.05
    assert contrast(tables, "concat_from_elsewhere - reference").high > 0
    assert tables["gates"]["value"].min() > 0.6
    sizes = tables["trainings"].groupby("condition")["parameters"].first()
    assert sizes["concat"] == sizes["concat_null"]

    cca = tables["cca"].query("measure == 'mean_cca'").set_index(["pair", "layer"])["value"]
    assert cca["tuned_with_pretrained", "0"] == approx(1)
    assert ("delta_with_tuned", "0") not in cca
    assert abs(cca["delta_with_tuned", "1"]) < 0.2
    assert "Against the reference alone, Δ lowers WER" in (out / "report.html").read_text()
    assert (out / "figures/cca_delta.png").is_file()


@pytest.mark.slow
def test_streams_that_cannot_be_subtracted_say_how_they_differ(planted, tmp_path):
    run = shutil.copytree(planted, tmp_path / "run")
    import_cuts(
        run, "twin", *([Cache.open(run).read("b", n, cut) for cut in Cache.open(run).cuts["cut"]] for n in "01")
    )
    import_cuts(run, "narrow", *[[frames[::2, :5] for frames in noise(run, 0)]] * 2, frame_rate=25)
    for tuned, pretrained, message in (
        ("b", "b", "b minus b is zero"),
        ("b", "twin", "b minus twin is zero"),
        ("b:0", "c", "zero at layer 0"),
        ("b", "c:0", "their layers differ"),
        ("b", "a", r"differ in layers \(2 against 1\)"),
        ("b", "narrow", r"in width \(16 against 5\), and in frame rate \(50.0 against 25.0\)"),
    ):
        with pytest.raises(UserError, match=message):
            pipelines.delta(run, "a", tuned, pretrained)
    with pytest.raises(UserError, match=r"--hours is 5, and there are 0.01 hours"):
        pipelines.delta(run, "a", "b", "c", hours="5")
    assert not (run / "models").exists()


@pytest.fixture(scope="module")
def papers_set_up(calls, tmp_path_factory):
    """The sequence that docs/delta.md gives for the paper's models, on tiny ones of those kinds."""
    folder, tuning = tmp_path_factory.mktemp("paper"), QUICK | {"epochs": 1, "top": "all", "limit": 36}
    encoders = []
    for kind in ("wavlm", "hubert", "wav2vec2"):
        original = save_random_model(f"{kind}-large", folder / kind)
        pipelines.finetune(calls, folder / f"{kind}-myst", original, **tuning)
        encoders.append(folder / f"{kind}-myst")
        if kind != "wavlm":
            encoders.append(original)
    pipelines.extract(calls, folder / "run", encoders, task="asr", limit=36)
    return folder


@pytest.mark.slow
def test_the_papers_sequence_runs_at_nested_sizes(papers_set_up, calls, tmp_path):
    run, options = shutil.copytree(papers_set_up / "run", tmp_path / "run"), QUICK | {"seeds": 1, "epochs": 1}
    for kind in ("hubert", "wav2vec2"):
        hours = "0.003,all" if kind == "hubert" else None
        tables = pipelines.delta(run, "wavlm-myst", f"{kind}-myst", kind, hours=hours, out=tmp_path / kind, **options)
        assert set(tables["wer"]["condition"]) == EIGHT
    few, everything = (
        json.loads((tmp_path / "hubert/manifest.json").read_text())["asr"][n] for n in ("delta_0.003h", "delta")
    )
    assert 0.003 <= few["splits"]["train"]["hours"] < everything["splits"]["train"]["hours"]
    assert few["splits"]["test"] == everything["splits"]["test"]
    assert "top 2 layers tuned on" in few["streams"]["tuned"]
    assert (
        len(pipelines.transcribe(tmp_path / "hubert/models/delta/concat_null-seed0", calls / "call00.flac", channel=0))
        == 1
    )
    with pytest.raises(UserError, match=r"differ in architecture \(hubert with 2 layers of 32 .* against wav2vec2"):
        pipelines.delta(run, "wavlm-myst", "hubert-myst", "wav2vec2")


@pytest.mark.slow
def test_the_cached_difference_is_that_of_plain_transformers(papers_set_up, calls, tmp_path):
    cache = Cache.open(papers_set_up / "run")
    cut = pipelines.cuts(calls, task="asr", limit=1, audio=tmp_path)["cut"][0]
    samples = soundfile.read(tmp_path / f"{cut}.wav")[0]
    inputs = transformers.AutoProcessor.from_pretrained(papers_set_up / "hubert-myst")(
        samples, sampling_rate=16_000, return_tensors="pt"
    )
    tuned, report = transformers.AutoModelForCTC.from_pretrained(
        papers_set_up / "hubert-myst", output_loading_info=True
    )
    assert not any(report.values())
    with torch.inference_mode():
        b, c = (
            model(**inputs, output_hidden_states=True)
            for model in (tuned, transformers.AutoModel.from_pretrained(papers_set_up / "hubert"))
        )
    expected = (b.hidden_states[-1] - c.hidden_states[-1])[0].numpy()
    found = (cache.read("hubert-myst", 2, cut) - cache.read("hubert", 2, cut))[: len(expected)]
    assert 0 < np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)

    tokens = transformers.AutoTokenizer.from_pretrained(papers_set_up / "hubert-myst").decode(b.logits[0].argmax(-1))
    ours = pipelines.transcribe(papers_set_up / "hubert-myst", tmp_path / f"{cut}.wav")["text"][0]
    assert ours.replace(" ", "") == re.sub("<.*?>| ", "", tokens)


@pytest.mark.slow
def test_rounding_and_seen_test_speakers_are_refused(papers_set_up, calls, tmp_path):
    run, original = shutil.copytree(papers_set_up / "run", tmp_path / "run"), papers_set_up / "hubert"
    pipelines.extract(calls, run, f"rounded={original}", task="asr", limit=36, precision="bfloat16")
    with pytest.raises(UserError, match=r"Rounding makes up about .* --precision float32"):
        pipelines.delta(run, "wavlm-myst", "hubert-myst", "rounded")

    cuts = Cache.open(run).cuts
    tested = cuts["speaker"][cuts["split"] == "test"].iloc[0]
    assert tested in json.loads((papers_set_up / "hubert-myst/turnprobe.json").read_text())["held_out_speakers"]
    (tmp_path / "own.csv").write_text(
        "recording,speaker,split\ncall00,agent,test\n" + "{},{},dev\n".format(*tested.split(":"))
    )
    pipelines.finetune(calls, tmp_path / "leaky", original, metadata=tmp_path / "own.csv", epochs=1, limit=24, **QUICK)
    pipelines.extract(calls, run, tmp_path / "leaky", task="asr", limit=36)
    for streams in (("wavlm-myst", "leaky", "hubert"), ("leaky", "hubert-myst", "hubert")):
        with pytest.raises(UserError, match=f"leaky was fine-tuned on .*test speaker.*{tested}"):
            pipelines.delta(run, *streams, namesakes=True)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_whisper_is_tuned_in_its_top_layers_only_and_loads_anywhere(calls, device, tmp_path):
    original, folder = save_random_model("whisper", tmp_path / "whisper"), tmp_path / "tuned"
    options = QUICK | {"top": 1, "epochs": 3, "limit": 24, "device": device}
    table = pipelines.finetune(calls, folder, original, **options)
    before, after = (transformers.WhisperModel.from_pretrained(path).state_dict() for path in (original, folder))
    changed = {".".join(name.split(".")[:3]) for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"encoder.layers.1", "encoder.layer_norm.weight", "encoder.layer_norm.bias"}

    written = (folder / "model.safetensors").stat().st_mtime_ns
    assert pipelines.finetune(calls, folder, original, **options).equals(table)
    assert (folder / "model.safetensors").stat().st_mtime_ns == written
    with pytest.raises(UserError, match="fine-tuned with epochs 3, and this command has 1"):
        pipelines.finetune(calls, folder, original, **options | {"epochs": 1})
    with pytest.raises(UserError, match="exists, and would be written over"):
        pipelines.finetune(calls, calls, original, **options)
    with pytest.raises(UserError, match="has no CTC head"):
        pipelines.transcribe(original, calls / "call00.flac")
    assert len(pipelines.transcribe(folder, calls / "call00.flac", device=device)) == 2


@pytest.mark.slow
def test_film_takes_hubert_the_prosody_bank_and_a_prosody_encoder_from_an_untranscribed_run(
    papers_set_up, calls, tmp_path
):
    run, options = shutil.copytree(papers_set_up / "run", tmp_path / "run"), QUICK | {"seeds": 1, "epochs": 1}
    assert set(pipelines.film(run, encoder="hubert", add="prosody/pitch", **options)["rho"]["layer"]) == {"1", "2"}

    pipelines.extract(calls / "call00.rttm", tmp_path / "one call", task="asr")
    pipelines.film(run, encoder="hubert", prosody_from=tmp_path / "one call", overwrite=True, **options)
    assert json.loads((run / "models/prosody-encoder/model.json").read_text())["speakers"] == [
        "call00:agent",
        "call00:caller",
    ]
