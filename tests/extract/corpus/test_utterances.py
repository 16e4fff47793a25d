"""The cuts of `--task asr`, and their splits."""

import numpy as np
import pytest
import soundfile

from tests.support.corpora import RATE
from turnprobe import pipelines
from turnprobe.extract import UserError
from turnprobe.extract.corpus.partition import complete_splits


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
    cuts = pipelines.cuts(corpus, task=task, speakers=tmp_path / "group.txt", snap="off", tail=0.2)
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
