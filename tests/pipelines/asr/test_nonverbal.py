import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from pytest import approx
from sklearn.metrics import precision_recall_fscore_support

from tests.support.asr_runs import write_run
from tests.support.devices import DEVICES
from turnprobe import pipelines
from turnprobe.analysis.wer import normalise, wer
from turnprobe.extract import Cache, UserError
from turnprobe.extract.synthetic.sounds import write_sounds
from turnprobe.pipelines.asr.curriculum import TwoStageTraining
from turnprobe.pipelines.asr.frame_labels import SILENCE, SPEECH, SPN, FrameLabels
from turnprobe.pipelines.asr.variants import Variant
from turnprobe.pipelines.run.saved_models import load_model
from turnprobe.recognizers.transducer import UNKNOWN

pytestmark = pytest.mark.slow

TINY = {"preset": "small", "jobs": 1, "seeds": 1, "epochs": 2, "voices": 2}


@pytest.fixture(scope="module")
def spliced(calls, tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spliced")
    write_sounds(folder / "sounds")
    pipelines.extract(calls, folder / "run", tiny_encoder, layers="1", task="asr", events=folder / "sounds")
    return folder / "run"


@pytest.fixture
def run(spliced, tmp_path):
    return shutil.copytree(spliced, tmp_path / "run")


def events_by_split(run):
    return pd.read_parquet(run / "events.parquet").merge(Cache.open(run).cuts, on="cut", suffixes=("", "_of_cut"))


def test_no_sound_or_voice_crosses_the_split(spliced):
    events, cuts = events_by_split(spliced), Cache.open(spliced).cuts
    voices = pd.concat([events[["sound_speaker", "split"]], cuts.rename(columns={"speaker": "sound_speaker"})])
    assert voices.groupby("sound_speaker")["split"].nunique().max() == 1
    assert events.groupby("sound")["split"].nunique().max() == 1
    trained = events.query("split == 'train'")["kind"].value_counts()
    assert trained["<breath>"] > 5 * trained["<cry>"] > 0
    assert {"noise", "words", "<cry>"} <= set(events.query("split == 'test'")["kind"])


def test_a_splice_is_where_its_table_says_and_only_sounds_are_tagged(spliced, calls, tmp_path):
    originals = pipelines.cuts(calls, task="asr", audio=tmp_path).set_index("cut")["text"]
    for event in events_by_split(spliced).itertuples():
        mixed, plain = (
            soundfile.read(path)[0] for path in (spliced / f"spliced/{event.cut}.flac", tmp_path / f"{event.cut}.wav")
        )
        first, last = round(event.start * 16_000), round(event.end * 16_000)
        assert np.corrcoef(np.delete(mixed, np.s_[first:last]), plain)[0, 1] > 0.9999
        said = {"noise": "", "words": originals.get(event.sound)}.get(event.kind, event.kind)
        order = [said, originals[event.cut]][:: 1 if first < len(plain) / 2 else -1]
        assert event.text == " ".join(order).strip()
        assert (mixed[first:last].std() < 0.1 * plain.std()) == (event.kind == "noise")


def test_frames_are_labelled_only_where_that_is_known(spliced, tmp_path):
    cache, event = Cache.open(spliced), events_by_split(spliced).query("kind == '<laugh>'").iloc[0]
    row, frames = cache.cuts.index[cache.cuts["cut"] == event["cut"]][0], int(event["frames"])
    inside = (event["start"] < (times := (np.arange(frames) + 0.5) / 25)) & (times < event["end"])
    labels = FrameLabels.read(cache, None, []).of(row, frames, 1, True)
    assert ((labels == SPN) == inside).all()
    assert SPEECH in labels[~inside] and set(labels[~inside]) <= {SPEECH, SILENCE}
    assert set(FrameLabels.read(cache, None, []).of(row, frames, 2, True)[~inside]) == {UNKNOWN}

    plain = cache.cuts[~cache.cuts["cut"].isin(events_by_split(spliced)["cut"])].iloc[0]
    lines = ["0 0.08 AH1_B", "0.08 0.08 spn", "0.16 0.08 sil", "0.24 0.08 AH0_E", "0.32 0.04 T"]
    (tmp_path / "phones.ctm").write_text("".join(f"{plain['cut']} 1 {line}\n" for line in lines))
    labels = FrameLabels.read(cache, tmp_path / "phones.ctm", [])
    assert labels.of(plain.name, plain["frames"], 0, True)[:10].tolist() == [
        4,
        4,
        SPN,
        SPN,
        SILENCE,
        SILENCE,
        4,
        4,
        5,
        SILENCE,
    ]
    assert labels.classes == 6


@pytest.fixture(scope="module")
def ablated(spliced, tmp_path_factory):
    """A finished ablation, its tables, and every batch that it trained on."""
    run, batches = shutil.copytree(spliced, tmp_path_factory.mktemp("ablated") / "run"), []
    original = TwoStageTraining.batch

    def noting(training_plan, rows, texts, frame_loss):
        batches.append((training_plan, rows, batch := original(training_plan, rows, texts, frame_loss)))
        return batch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TwoStageTraining, "batch", noting)
        return run, pipelines.nonverbal(run, ablate=True, **TINY), batches


def test_the_ablation_turns_each_technique_off(ablated):
    run, tables, _ = ablated
    conditions = {"full", "no_curriculum", "no_frame_loss", "no_scaffolding", "no_balance", "no_conversion"}
    assert set(pd.read_csv(run / "results/tags.csv")["condition"]) == conditions
    assert set(tables["wer"]["condition"]) == conditions | {"ctc_head"}
    assert len({(run / f"models/nonverbal/{name}-seed0/model.safetensors").read_bytes() for name in conditions}) == 6
    cries = tables["tag_counts"].query("tag == '<cry>'").set_index("condition")
    assert (cries["after"] / cries["before"])[["full", "no_balance", "no_conversion"]].tolist() == [9, 3, 3]
    assert "This is spliced data" in (run / "report.html").read_text()
    assert {"tag_counts_nonverbal.png", "tag_f1_nonverbal.png"} <= {path.name for path in (run / "figures").iterdir()}


def test_training_meets_only_training_speech_under_its_own_labels(ablated):
    run, _, batches = ablated
    cuts, training_plan = Cache.open(run).cuts, batches[0][0]
    assert set(cuts["split"].iloc[[*training_plan.copies["source"], *training_plan.copies["target"]]]) == {"train"}
    assert (
        cuts["speaker"].iloc[training_plan.copies["source"]].to_numpy()
        != cuts["speaker"].iloc[training_plan.copies["target"]]
    ).all()
    everything = pd.concat([cuts, Cache.open(run / "models/nonverbal/converted/run").cuts.assign(split="train")])
    assert any(max(rows) >= len(cuts) for _, rows, _ in batches)
    assert any(len(rows) > training_plan.recipe.batch for _, rows, _ in batches)
    for _, rows, batch in batches:
        taken = everything.iloc[rows]
        assert set(taken["split"]) == {"train"}
        assert batch.lengths.tolist() == approx((50 * (taken["end"] - taken["start"])).tolist(), abs=1)
        expected = pd.Series([normalise(text, keep=training_plan.tagged.tags) for text in taken["text"]])
        assert list(batch.texts) in (expected.tolist(), expected.str.replace(r"<\w+>", "<NV>", regex=True).tolist())


def test_stage_2_starts_from_the_trained_any_sound(ablated):
    training_plan = ablated[2][0][0]
    for variant in (Variant(), Variant(curriculum=False)):
        model = training_plan.second_stage_start(variant, 0)
        cry, any_sound = (model.pieces.number_of[tag] for tag in ("<cry>", "<NV>"))
        for rows in (model.embedding.weight, model.output.weight):
            assert torch.equal(rows[cry], rows[any_sound]) == variant.curriculum


def test_sweeps_add_their_conditions_beside_the_rest(ablated, tmp_path):
    run = shutil.copytree(ablated[0], tmp_path / "run")
    tables = pipelines.nonverbal(run, sweep="conversion,rare,scaffold", **TINY)
    cries = tables["tag_counts"].query("tag == '<cry>'").set_index("condition")
    growth = cries["after"] / cries["before"]
    assert growth[["voices_1", "no_balance+voices_1", "no_balance+no_conversion", "no_curriculum"]].tolist() == [
        6,
        2,
        1,
        9,
    ]
    assert {"rare_25", "rare_50", "scaffold_breath"} <= set(growth.index)
    training_plan, halved = ablated[2][0][0], Variant().swept("rare", [], 2)[1]
    rarest = [
        sum(training_plan.tagged.rare[0] in training_plan.tags_of[row] for row in training_plan.natural_rows(variant))
        for variant in (Variant(), halved)
    ]
    assert rarest[1] == -(-rarest[0] // 2)


@pytest.mark.parametrize("device", DEVICES)
def test_the_fbank_form_learns_words_and_tags(run, device, tmp_path, turnprobe):
    options = TINY | {"epochs": 40, "conversion": False, "out": tmp_path / "out", "device": device}
    tables = pipelines.nonverbal(run, input="fbank", **options)
    # Two minutes of speech carry over to few new voices, so it is checked on voices that it knows.
    known, model = (
        Cache.open(run).cuts.query("split == 'train'")[::3],
        tmp_path / "out/models/nonverbal/no_conversion-seed0",
    )
    written = pipelines.transcribe(model, [run / f"spliced/{cut}.flac" for cut in known["cut"]])["text"]
    assert wer(known["text"], written) < 40
    assert (
        np.mean(
            [
                set(a) == set(b)
                for a, b in zip(*(texts.str.findall("<.*?>") for texts in (known["text"], written)), strict=True)
                if a
            ]
        )
        > 0.5
    )

    right = tables["tag_times"].merge(events_by_split(run), left_on=["cut", "tag"], right_on=["cut", "kind"])
    assert right["time"].between(right["start"] - 0.3, right["end"] + 0.3).mean() > 0.5
    example, written = (
        right.iloc[0],
        tables["hypotheses"].query("condition == 'no_conversion'").set_index("cut")["hypothesis"],
    )
    audio = run / f"spliced/{example['cut']}.flac"
    assert turnprobe("transcribe", model, audio, "--streaming").stdout == written[example["cut"]] + "\n"
    assert f"{example['tag'][:-1]}@{example['time']:.2f}>" in pipelines.transcribe(model, audio, times=True)["text"][0]


def test_a_words_only_model_can_start_the_curriculum(run):
    few = TINY | {"limit": 24, "conversion": False}
    assert "tags" not in pipelines.nonverbal(run, words_only=True, **few)
    earlier = run / "models/nonverbal_words/words_only-seed0"
    pipelines.nonverbal(run, start_from=earlier, rate=1e-9, **few)
    models = (earlier, run / "models/nonverbal/no_conversion-seed0")
    first, second = (load_model(folder)[0].entry.weight for folder in models)
    torch.testing.assert_close(first, second)
    with pytest.raises(UserError, match="reads dims 32, not 80"):
        pipelines.nonverbal(run, start_from=earlier, input="fbank", **few)


@pytest.mark.parametrize("form", ["lines", "table"])
def test_another_system_is_scored_as_scikit_learn_scores_it(run, form, tmp_path):
    cuts = Cache.open(run).cuts.query("split == 'test'")
    written = (
        cuts["text"]
        .str.replace("<laugh>", "[Laughter]")
        .str.replace("<cry>", "(laughs)")
        .str.replace("<cough>", "&=coughs")
        .str.upper()
    )
    lines = [f"{cut} {text}" for cut, text in zip(cuts["cut"], written, strict=True)]
    path = tmp_path / ("other.txt" if form == "lines" else "other.csv")
    path.write_text(
        "\r\n".join(
            lines if form == "lines" else ["Results", "ID;Text", *(line.replace(" ", ";", 1) for line in lines)]
        )
    )
    tables = pipelines.nonverbal(run, score=path)
    assert tables["wer"]["wer"].tolist() == [0]
    for row in tables["tags"].itertuples():
        said = cuts["text"].str.replace("<cry>", "<laugh>").str.contains(row.tag)
        expected = precision_recall_fscore_support(
            cuts["text"].str.contains(row.tag), said, average="binary", zero_division=0
        )
        assert (row.precision, row.recall, row.f1) == approx(expected[:3])
        assert row.low <= row.f1 <= row.high
        assert row.low < row.high
    assert "scored_other" in json.loads((run / "manifest.json").read_text())["asr"]
    path.with_suffix(".txt").write_text("\n".join(lines[1:]))
    with pytest.raises(UserError, match=f"no transcript for 1 test cut, such as {cuts['cut'].iloc[0]}"):
        pipelines.nonverbal(run, score=path.with_suffix(".txt"))


def test_unknown_and_unlearnable_tags_are_explained(run, calls, tmp_path):
    with pytest.raises(UserError, match="no training example of <swallow>"):
        pipelines.nonverbal(run, tags="laugh,swallow")
    cuts = Cache.open(run).cuts
    misspelt = write_run(tmp_path / "misspelt", cuts.assign(text=cuts["text"].str.replace("<laugh>", "<laff>")))
    with pytest.raises(UserError, match=r"transcript of call.* has the unknown tag <laff>.*--ignore-tags"):
        pipelines.nonverbal(misspelt)
    with pytest.raises(UserError, match="conversion command failed"):
        pipelines.nonverbal(run, convert_with="false", **TINY)
    assert not list(run.glob("models/nonverbal/*-seed*"))
    with pytest.raises(UserError, match=r"is not listed as one sound with its tag"):
        pipelines.extract(calls, tmp_path / "new", task="asr", events=calls)
    with pytest.raises(UserError, match=r"extracted with --events of checksum \w+, and this command has no --events"):
        pipelines.extract(calls, run, task="asr")
