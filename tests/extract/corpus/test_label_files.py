import pandas as pd
import pympi
import pytest
from praatio import textgrid

from turnprobe.extract import UserError
from turnprobe.extract.corpus.label_files import read_label_table, read_tier
from turnprobe.extract.corpus.label_matching import labels_of_cuts, spans_in_cuts

CLIPS = pd.DataFrame({"cut": ["a_1", "b_1", "b_2"], "recording": ["ann/1.wav", "bob/1.wav", "bob/2.wav"]})
TURNS = pd.DataFrame({"recording": "call", "speaker": ["call:A", "call:B"], "start": [0, 3], "end": [4, 8]})


def table_of(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    return read_label_table(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        "audio,label\nann/1.wav,calm\nbob/2.wav,sad\nbob/3.wav,sad\n",
        "\ufeffMy labels\r\n\r\nFile Name;Label;note\r\nC:\\clips\\Ann\\1.WAV;calm;\r\n;;\r\n2;sad;x\r\n3;sad;\r\n",
        "cut\tmood\na_1\tcalm\nb_2\tsad\nb_2\tSad\nb_3\tsad",
        "cut,recording,start,end,label\na_1,x,0,1,calm\nb_1,x,0,1,\nb_2,x,0,1,sad\nb_3,x,0,1,sad\n",
    ],
)
def test_a_table_as_people_save_it_labels_the_same_cuts(text, tmp_path):
    labels, strays = labels_of_cuts(table_of(tmp_path, text), CLIPS, "labels.csv")
    assert (labels.tolist(), len(strays)) == (["calm", "", "sad"], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("audio,label\n1.wav,calm\n", "could be ann/1.wav or bob/1.wav"),
        ("audio,label\n2.wav,calm\nbob/2.wav,sad\n", "two labels, calm and sad"),
        ("audio,mood,age\n2.wav,calm,7\n", "one of mood, age"),
        ("2.wav,calm\n", "no header"),
        ("recording,start,label\ncall,1,x\n", "only one of start and end"),
        ("recording,start,end,label\ncall,2,1,x\n", "line 2: the span runs from 2 s to 1 s"),
    ],
)
def test_an_ambiguity_is_named(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        labels_of_cuts(table_of(tmp_path, text), CLIPS, "labels.csv")


def test_a_table_a_textgrid_and_an_elan_file_give_each_speaker_the_same_spans(tmp_path):
    said = {"A": [(1, 2, "ask"), (3.2, 3.8, "add")], "B": [(3.5, 5, "reply"), (20, 21, "late")]}
    rows = (f"call.wav,{name},{a * 1000},{b * 1000},{act}\n" for name in said for a, b, act in said[name])
    tables = [table_of(tmp_path, "recording,speaker,start_ms,end_ms,label\n" + "".join(rows))]
    grid, elan = textgrid.Textgrid(), pympi.Eaf()
    for name, entries in said.items():
        grid.addTier(textgrid.IntervalTier(f"{name} - Acts", entries, 0, 30))
        elan.add_tier(f"acts@{name}", part=name)
        for start, end, act in entries:
            elan.add_annotation(f"acts@{name}", round(start * 1000), round(end * 1000), act)
    for folder in ("praat", "elan"):
        (tmp_path / folder).mkdir()
    grid.save(str(tmp_path / "praat/call.TextGrid"), "long_textgrid", True)
    elan.to_file(str(tmp_path / "elan/call.eaf"))
    for table in (*tables, read_tier(tmp_path / "praat", "acts"), read_tier(tmp_path / "elan", "acts")):
        spans, covered, strays = spans_in_cuts(table, TURNS, "acts")
        assert spans[["number", "start", "label"]].values.tolist() == [
            [0, 1, "ask"],
            [0, 3.2, "add"],
            [1, 3.5, "reply"],
        ]
        assert (covered.tolist(), len(strays)) == ([0, 1], 1)
    with pytest.raises(UserError, match="Choose from A - Acts, B - Acts"):
        read_tier(tmp_path / "praat", "tones")
