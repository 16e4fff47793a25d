"""What a corpus says of its speakers and rows reaches the table of cuts."""

import shutil

import pandas as pd
import pytest

from tests.support.corpora import write_call
from turnprobe import pipelines
from turnprobe.analysis.tables import csv_text
from turnprobe.extract.corpus.model import Cut, Findings
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.pipelines.run.audio import corpus_checksum

# ann |--| |--|          |---|
# bob           |-----|
SPEECH = [("ann", 0, 1, 3), ("ann", 0, 3.5, 5), ("bob", 1, 6, 9), ("ann", 0, 10, 13)]
USUAL = ["cut", "recording", "channel", "speaker", "start", "turn_end", "end", "text"]


@pytest.fixture
def corpus(tmp_path):
    folder = write_call(tmp_path / "corpus", "call", SPEECH)
    (folder / "call.rttm").unlink()
    return folder


def write_table(folder, **columns):
    table = pd.DataFrame(SPEECH, columns=["speaker", "channel", "start", "end"])
    table.assign(audio="call.wav", text="hello", **columns).to_csv(folder / "table.csv", index=False)


def write_kaldi(folder, **files):
    files["wav.scp"] = "call call.wav\n"
    files["utt2spk"] = "".join(f"u{n} {speaker}\n" for n, (speaker, *_) in enumerate(SPEECH))
    files["segments"] = "".join(f"u{n} call {start} {end}\n" for n, (*_, start, end) in enumerate(SPEECH))
    for name, text in files.items():
        (folder / name).write_text(text)


def cuts(corpus, **options):
    return pipelines.cuts(corpus, snap="off", **options)


def test_kaldis_speaker_files_become_text_columns(corpus):
    write_kaldi(corpus, spk2gender="ann f\nbob m\n", spk2age="ann 07\n", spk2utt="ann u0 u1 u3\nbob u2\n")
    (corpus / "spk2gender.bak").write_text("ann m\n")
    table = cuts(corpus)
    assert list(table) == [*USUAL, "age", "gender", "audio"]
    assert list(table["gender"]) == ["f", "m", "f"]
    assert list(table["age"]) == ["07", "", "07"]


def test_a_speaker_file_that_cannot_be_read_does_not_stop_the_corpus(corpus, capsys):
    write_kaldi(corpus, spk2gender="ann f\nann m\n")
    (corpus / "spk2vector").write_bytes(b"ann \xff\xfe")
    assert list(cuts(corpus)) == [*USUAL, "audio"]
    said = capsys.readouterr().err
    assert "spk2gender, line 2" in said
    assert "spk2vector" in said


def test_a_turn_is_described_by_the_row_that_ends_it(corpus):
    write_table(corpus, act=["greet", "ask", "answer", ""], role=["agent", "agent", "caller", "agent"])
    table = cuts(corpus)
    assert list(table) == [*USUAL, "act", "role", "audio"]
    assert list(table["act"]) == ["ask", "answer", ""]


def test_a_row_inside_a_longer_one_does_not_end_the_turn(corpus):
    (corpus / "call.csv").write_text("speaker,start,end,act\nann,1,5,long\nann,3.5,4,inner\nbob,6,9,answer\n")
    assert list(cuts(corpus)["act"]) == ["long", "answer"]


def test_an_utterance_is_described_by_its_row_and_keeps_its_split(corpus):
    write_table(corpus, act=list("abcd"), split=["train", "train", "test", "dev"])
    table = cuts(corpus, task="asr")
    assert list(table) == [*USUAL, "act", "split", "audio"]
    assert list(table["act"]) == list("abcd")
    assert list(table["split"]) == ["train", "train", "test", "validation"]


def test_clips_are_described(corpus):
    (corpus / "clips.csv").write_text("path,client_id,sentence,accent\ncall.wav,ann,hello,Scottish\n")
    assert list(cuts(corpus, task="asr")["accent"]) == ["Scottish"]
    (corpus / "wav.scp").write_text("call call.wav\n")
    (corpus / "utt2spk").write_text("call ann\n")
    (corpus / "spk2accent").write_text("ann New Zealand\n")
    assert list(cuts(corpus, task="asr")["accent"]) == ["New Zealand"]


def test_a_column_named_like_one_of_the_cuts_gets_a_prefix(corpus):
    write_table(corpus, cut="x", recording="studio", Frames="7", corpus_row="kept", row="3", split="dev")
    table = cuts(corpus)
    assert list(table.columns[len(USUAL) : -1]) == [
        "corpus_cut", "corpus_recording", "corpus_Frames", "corpus_row", "corpus_corpus_row", "corpus_split",
    ]  # fmt: skip
    assert table.loc[0, ["recording", "corpus_recording", "corpus_row"]].tolist() == ["call", "studio", "kept"]


def test_metadata_wins_over_a_column_of_the_same_name(corpus, tmp_path):
    write_table(corpus, Age="30", accent="Welsh")
    (tmp_path / "people.csv").write_text("speaker,age\nann,adult\nbob,child\n")
    table = cuts(corpus, metadata=tmp_path / "people.csv")
    assert list(table) == [*USUAL, "accent", "age", "audio"]
    assert list(table["age"]) == ["adult", "child", "adult"]


def test_a_corpuss_person_column_does_not_decide_who_is_who(corpus, capsys):
    write_table(corpus, person="carol")
    table = cuts(corpus)
    assert list(table["speaker"]) == ["ann", "bob", "ann"]
    assert set(table["person"]) == {"carol"}
    assert "--metadata" in capsys.readouterr().err


@pytest.mark.parametrize("task", ["turns", "asr"])
def test_a_listing_read_back_keeps_its_columns(corpus, tmp_path, task):
    write_table(corpus, dial=["+65", "+65", "007", ""], frames="7", **{"=1+1": "two"})
    table = cuts(corpus, task=task)
    assert "+65" in set(table["dial"])
    (tmp_path / "listing.csv").write_text(csv_text(table))
    pd.testing.assert_frame_equal(cuts(tmp_path / "listing.csv", task=task), table)


def test_descriptions_change_apart_from_the_checksum_of_the_corpus(corpus, tmp_path):
    def read(folder):
        found = read_corpus(folder, Findings())
        return corpus_checksum(found), repr(found.descriptions)

    write_table(corpus)
    checksum, plain = read(corpus)
    write_table(corpus, age="30")
    young = read(corpus)
    write_table(corpus, age="60")
    old = read(corpus)
    assert young[0] == old[0] == checksum
    assert plain == "()"
    assert len({plain, young[1], old[1]}) == 3
    assert read(shutil.copytree(corpus, tmp_path / "moved")) == old


def test_the_repr_of_a_cut_is_the_one_that_released_runs_have_hashed():
    assert repr(Cut("c", "r", 0, "ann", 0.0, 1.0, 2.0, description=(("age", "30"),))) == (
        "Cut(cut='c', recording='r', channel=0, speaker='ann', start=0.0, turn_end=1.0, end=2.0, text='', pauses=(), "
        "label='')"
    )
