"""`extract --task asr`, and the commands that go from audio to words."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
from pytest import approx

from tests.support.corpora import RATE
from tests.support.devices import DEVICES
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.corpus.partition import complete_splits
from turnprobe.extract.prosody.targets import mel_and_targets


def test_each_utterance_is_cached_at_the_encoders_own_rate(asr_extracted, calls, tiny_encoder):
    cache = Cache.open(asr_extracted)
    assert set(cache.cuts["text"]) <= set(pd.read_csv(calls / "transcripts.csv")["text"])
    assert cache.cuts.groupby("speaker")["split"].nunique().max() == 1
    assert cache.cuts.groupby("split")["speaker"].nunique().to_dict() == {"train": 9, "validation": 1, "test": 2}
    model, extractor = (
        kind.from_pretrained(tiny_encoder) for kind in (transformers.AutoModel, transformers.AutoFeatureExtractor)
    )
    for cut in cache.cuts.iloc[[0, -1]].itertuples():
        samples = soundfile.read(calls / f"{cut.recording}.flac")[0][
            round(cut.start * RATE) : round(cut.end * RATE), cut.channel
        ]
        with torch.inference_mode():
            expected = model(**extractor(samples, sampling_rate=RATE, return_tensors="pt")).last_hidden_state[0]
        found = cache.read("tiny", "2", cut.cut)
        assert (len(found), len(cache.read("fbank", "0", cut.cut))) == (len(samples) // 320, len(samples) // 160)
        np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-4)
    assert set(pipelines.info(asr_extracted)["state"]) == {"finished"}


def test_export_and_import_keep_that_rate(asr_extracted, tmp_path):
    run = shutil.copytree(asr_extracted, tmp_path / "run")
    pipelines.export_stream(run, tmp_path / "own.h5", "tiny")
    pipelines.import_stream(run, tmp_path / "own.h5", "copy")
    assert np.array_equal(Cache.open(run).read_layer("copy", 1), Cache.open(run).read_layer("tiny", 1))


def test_prosody_targets_of_a_known_sound():
    time = np.arange(RATE) / RATE
    glide = sum(np.sin(2 * np.pi * n * 150 * (2**time - 1) / np.log(2)) / n for n in range(1, 6))
    sound = np.concatenate([np.zeros(RATE // 2), glide]).astype(np.float32) / 10
    table = mel_and_targets(sound)
    log_f0, voicing, step, energy, tilt = table[:, 80:].T
    assert len(table) == (len(sound) - 800) // 320 + 1
    assert not voicing[:20].any()
    assert np.isnan(table[:20, [80, 82]]).all()
    assert log_f0[30:70] == approx(np.log(150 * 2 ** (0.025 + 0.02 * np.arange(30, 70) - 0.5)), abs=0.01)
    assert step[30:70].mean() == approx(np.log(2) / 50, rel=0.05)
    assert mel_and_targets(2 * sound)[30:70, 83] - energy[30:70] == approx(np.log(4), abs=1e-3)
    assert tilt[40] == approx(np.polyfit(range(80), table[40, :80], 1)[0], abs=1e-5)


def write_clips(folder, rows, header="audio,speaker,text"):
    folder.mkdir(parents=True, exist_ok=True)
    for row in rows:
        soundfile.write(folder / row.split(",")[0], np.random.default_rng(0).normal(0, 0.1, RATE), RATE)
    (folder / "clips.csv").write_text("\n".join([header, *rows]))
    return folder


def test_a_corpus_may_bring_its_own_split(tmp_path):
    rows = [f"{n}.wav,ann{n},hi,{split}" for n, split in enumerate(["Train", "train", "DEV", "test"])]
    table = pipelines.cuts(write_clips(tmp_path / "table", rows, "audio,speaker,text,Split"), task="asr")
    assert table["split"].tolist() == ["train", "train", "validation", "test"]

    for number, part in enumerate(("train", "dev", "test")):
        (folder := tmp_path / "kaldi" / part).mkdir(parents=True)
        for name, value in (("wav.scp", tmp_path / f"table/{number}.wav"), ("utt2spk", f"bob{number}"), ("text", "hi")):
            (folder / name).write_text(f"u{number} {value}\n")
    assert pipelines.cuts(tmp_path / "kaldi", task="asr")["split"].tolist() == ["train", "validation", "test"]
    with pytest.raises(UserError, match=r"line 2: the split is 'tset'"):
        pipelines.cuts(write_clips(tmp_path / "typo", ["a.wav,ann,hi,tset"], "audio,speaker,text,split"), task="asr")

    completed = complete_splits([f"s{n}" for n in range(12)], ["train"] * 10 + ["test"] * 2)
    assert (completed.count("validation"), completed.count("test"), completed[10:]) == (1, 2, ["test"] * 2)


@pytest.mark.parametrize(
    "listing", ["0001\n0003\n", "\ufeffSpeaker\r\n0001\r\n\r\n0003", "Children\nage;Speaker ID\n7;0001\n8;0003\n"]
)
@pytest.mark.parametrize("task", ["asr", "turns"])
def test_speakers_picks_a_group(listing, task, calls, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    rows = [f"{calls}/call0{n}.flac,000{n},0.5,2,0,hello" for n in range(4)]
    (corpus / "list.csv").write_text("\n".join(["audio,speaker,start,end,channel,text", *rows]))
    (tmp_path / "group.txt").write_text(listing)
    cuts = pipelines.cuts(corpus, task=task, speakers=tmp_path / "group.txt", snap="off")
    assert cuts["speaker"].tolist() == ["0001", "0003"]
    (tmp_path / "group.txt").write_text("1\n3\n")
    with pytest.raises(UserError, match=r"names nobody.*'1'.*such as '0000'"):
        pipelines.cuts(corpus, task=task, speakers=tmp_path / "group.txt")


def test_a_limit_moves_no_speaker_to_another_split(calls):
    whole, few = (pipelines.cuts(calls, task="asr", limit=limit).set_index("cut")["split"] for limit in (None, 5))
    assert few.equals(whole[few.index])


def test_untranscribed_and_overlong_utterances_are_left_out_and_a_lone_laugh_is_not(calls, tmp_path, capsys):
    spans = [(0, 1, "yes"), (1, 2, ""), (2, 3, "[laughter]"), (3, 4, "[noise]"), (4, 12, "a long one")]
    (tmp_path / "list.csv").write_text(
        "audio,speaker,start,end,channel,text\n"
        + "".join(f"{calls}/call00.flac,ann,{a},{b},0,{t}\n" for a, b, t in spans)
    )
    assert pipelines.cuts(tmp_path, task="asr", longest=5)["text"].tolist() == ["yes", "[laughter]"]
    said = capsys.readouterr().err
    assert "1 utterance that had no transcript" in said
    assert "1 utterance that lasted over 5 s" in said


@pytest.mark.parametrize("device", DEVICES)
def test_film_trains_a_prosody_encoder_that_any_run_can_use_and_transcribes(asr_extracted, calls, device, tmp_path):
    run = shutil.copytree(asr_extracted, tmp_path / "run")
    tables = pipelines.film(run, seeds=1, epochs=2, preset="small", jobs=1, device=device)
    agreement, cache = tables["prosody_encoder"].set_index("target")["value"], Cache.open(run)
    assert set(agreement.index) == {"log_f0", "delta_log_f0", "log_energy", "tilt", "voicing"}
    assert agreement["log_energy"] > 0.5
    heard = pd.read_json(run / "models/prosody-encoder/model.json", typ="series")["speakers"]
    assert set(heard) == set(cache.cuts["speaker"][cache.cuts["split"] != "test"])

    cuts = pipelines.extract(calls, tmp_path / "other", run / "models/prosody-encoder", task="asr", limit=3)
    for cut in cuts["cut"]:
        found = Cache.open(tmp_path / "other").read("prosody-encoder", "0", cut)
        np.testing.assert_allclose(found, cache.read("prosody-encoder", "0", cut), atol=0.02)

    # The model's folder works by itself, and writes for a test cut's audio what it wrote from the cache.
    model = shutil.move(run / "models/film/learned-seed0", tmp_path / "model")
    shutil.rmtree(run)
    pipelines.cuts(calls, task="asr", audio=tmp_path / "wavs")
    expected = tables["hypotheses"].query("condition == 'learned'")[:4]
    found = pipelines.transcribe(model, [tmp_path / f"wavs/{cut}.wav" for cut in expected["cut"]], device=device)
    assert found["text"].tolist() == expected["hypothesis"].tolist()
    assert pipelines.transcribe(model, calls / "call00.flac")["channel"].tolist() == [0, 1]
