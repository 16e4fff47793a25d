"""Faults that real files have shown, by kind. Ann and Bob take four turns, in one channel."""

import json
import shutil

import pympi
import pytest

from tests.support.annotations import textgrid
from tests.support.corpora import write_call
from turnprobe import pipelines
from turnprobe.analysis.wer import normalise
from turnprobe.extract import UserError
from turnprobe.extract.corpus.labels import is_speech

# ann |----|      |----|
# bob       |----|      |----|
TURNS = [("ann", 0, 0.5, 3.0), ("bob", 0, 3.6, 6.0), ("ann", 0, 6.8, 9.0), ("bob", 0, 9.7, 12.0)]
ENDS = [3.0, 6.0, 9.0, 12.0]
TABLE = "speaker,start,end,text\n" + "".join(f"{name},{start},{end},hello there\n" for name, _, start, end in TURNS)
CHAT = "@UTF8\n@Begin\n@Participants:\tANN Adult, BOB Adult\n{}@End\n"
UNKNOWN = "that lay beside speech of unknown time"


def rttm(recording="call7", names=("ann", "bob")):
    return "".join(
        f"SPEAKER {recording} 1 {start} {end - start:.1f} <NA> <NA> {names[number % 2]} <NA> <NA>\n"
        for number, (_, _, start, end) in enumerate(TURNS)
    )


@pytest.fixture
def corpus(tmp_path):
    def write(files, audio=("call7",)):
        for number, name in enumerate(audio):
            path = tmp_path / name
            write_call(path.parent, path.name, TURNS, seconds=14 + number, channels=1, rate=8000)
            path.with_name(f"{path.name}.rttm").unlink()
        for name, content in files.items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path

    return write


def column(folder, name="turn_end", **options):
    return pipelines.cuts(folder, snap="off", **options)[name].tolist()


def chat(*utterances):
    return CHAT.format("".join(f"*{line}\n" for line in utterances).replace("•", "\x15"))


def segments(*words_of_second):
    """WhisperX's shape, with these words in Bob's first turn."""
    found = [
        {"start": a, "end": b, "speaker": n, "words": [{"word": "so", "start": a, "end": b}]} for n, _, a, b in TURNS
    ]
    found[1]["words"] = list(words_of_second)
    return {"segments": found}


UNTIMED = {
    "an RTTM's NOSCORE": {"call7.rttm": rttm() + "NOSCORE call7 1 6.1 0.5 <NA> <NA> <NA> <NA> <NA>\n"},
    "a UEM that leaves out a channel": {"call7.rttm": rttm(), "all.uem": "call7 1 0 14\ncall7 2 0 6\ncall7 2 6.7 14\n"},
    "an STM's ignored stretch": {
        "all.stm": "".join(f"call7 1 {n} {a} {b} hi\n" for n, _, a, b in TURNS)
        + "call7 1 bob 6 6.5 IGNORE_TIME_SEGMENT_IN_SCORING\n"
    },
    "a CHAT utterance with no bullet": {
        "call7.cha": chat(
            "ANN:\thi . •500_3000•",
            "BOB:\thi . •3600_6000•",
            "BOB:\tso .",
            "ANN:\thi . •6800_9000•",
            "BOB:\thi . •9700_12000•",
        )
    },
    "a number with no room in its segment": {
        "call7.json": segments({"word": "it's", "start": 3.6, "end": 6.0}, {"word": "4711"})
    },
    "a caption of nobody's": {
        "call7.vtt": "WEBVTT\n\n00:00.5 --> 00:03.0\n<v ann>hi\n\n00:03.6 --> 00:06.0\n<v bob>hi\n\n"
        "00:06.0 --> 00:06.5\nso\n\n00:06.8 --> 00:09.0\n<v ann>hi\n\n00:09.7 --> 00:12.0\n<v bob>hi\n"
    },
    "a label for overlap": {"call7.csv": TABLE + "overlap,6.0,6.5,\n"},
}


@pytest.mark.parametrize("fault", UNTIMED)
def test_the_turn_beside_speech_of_unknown_time_is_left_out_and_counted(corpus, capsys, fault):
    assert column(corpus(UNTIMED[fault])) == [3.0, 9.0, 12.0]
    assert f"Left out 1 turn {UNKNOWN}" in capsys.readouterr().err


def test_an_elan_annotation_without_text_is_not_silence(corpus):
    document = pympi.Eaf()
    for name in ("ann", "bob"):
        document.add_tier(name)
    for name, _, start, end in TURNS:
        document.add_annotation(name, round(1000 * start), round(1000 * end), "hello")
    document.add_annotation("bob", 6000, 6500, "")
    document.to_file((folder := corpus({})) / "call7.eaf")
    assert column(folder) == [3.0, 9.0, 12.0]


def test_untimed_words_are_placed_where_there_is_room(corpus):
    paid, euros = {"word": "paid", "start": 3.6, "end": 4.0}, {"word": "euros", "start": 5.0, "end": 5.4}
    folder = corpus({"call7.json": segments(paid, {"word": "25"}, euros, {"word": "50"})})
    assert column(folder) == ENDS
    assert column(folder, "text")[1] == "paid 25 euros 50"


@pytest.mark.parametrize(
    "text",
    [
        "[clears throat]",
        "(sniffs)",
        "<p:>",
        "{NS}",
        "*coughs*",
        "((nods))",
        "(0.4)",
        "(.)",
        "[BLANK_AUDIO]",
        "♪",
        "sp",
    ],
)
def test_a_mark_is_not_speech(text):
    assert not is_speech(text)


@pytest.mark.parametrize(
    "text",
    [
        "[noise] yes",
        "**so**",
        "*how can I help*",
        "<unk>",
        "[inaudible 00:12]",
        "(( ))",
        "(( I think ))",
        "(um)",
        "[PII]",
        "[PERSON_NAME]",
        "<UNIN/>",
    ],
)
def test_words_that_were_not_made_out_or_are_withheld_are_speech(text):
    assert is_speech(text)


def test_sounds_after_a_turn_do_not_move_its_end(corpus):
    sounds = "ann,3.0,3.5,[clears throat]\nbob,6.0,6.7,(sniffs)\nbob,12,13,[background noise]\n"
    assert column(corpus({"call7.csv": TABLE + sounds})) == ENDS


def test_brackets_that_mark_overlap_hold_speech(corpus):
    folder = corpus({})
    ann, bob = [(0.5, 2, "so I"), (2, 3, "[went home.]")], [(2, 2.4, "[right,]"), (3.6, 6, "good")]
    textgrid(folder / "call7.TextGrid", {"ann": ann, "bob": bob})
    assert column(folder) == [3.0, 6.0]


def test_a_class_that_covers_the_speakers_stops_the_run_by_name(corpus):
    speech = "".join(f"SPEAKER call7 1 {a - 0.05} {b - a + 0.1} <NA> <NA> SPEECH <NA> <NA>\n" for _, _, a, b in TURNS)
    folder = corpus({"call7.rttm": rttm(names=("FEM", "KCHI")) + speech})
    with pytest.raises(UserError, match=r"'SPEECH' covers .* FEM, KCHI.*--silence-labels SPEECH"):
        column(folder)
    assert column(folder, silence_labels="SPEECH") == ENDS


def test_a_tier_of_letters_is_not_taken_for_a_speaker(corpus):
    tiers = {name: [(a, b, "hello") for n, _, a, b in TURNS if n == name] for name in ("ann", "bob")}
    textgrid((folder := corpus({})) / "call7.TextGrid", tiers | {"kind": [(3, 3.5, "g"), (6, 6.5, "o")]})
    with pytest.raises(UserError, match="'kind' holds single letters"):
        column(folder)


@pytest.mark.parametrize("names", [("FA1", "MA1"), ("001-M", "002-F"), ("Speaker 1", "Speaker 2")])
def test_labels_that_restart_name_other_people_in_each_recording(corpus, names):
    folder = corpus({f"{call}.rttm": rttm(call, names) for call in ("call7", "call 8")}, ("call7", "call 8"))
    assert set(column(folder, "speaker")) == {f"{call}:{name}" for call in ("call7", "call 8") for name in names}


def test_named_tiers_that_share_a_participant_stay_apart(corpus):
    document = pympi.Eaf()
    for name in ("ann", "bob"):
        document.add_tier(name, part="MULTI")
    for name, _, start, end in TURNS:
        document.add_annotation(name, round(1000 * start), round(1000 * end), "hello")
    document.to_file((folder := corpus({})) / "call7.eaf")
    assert column(folder, "speaker", tiers="ann,bob") == ["ann", "bob"] * 2


def test_names_in_metadata_are_cleaned_and_checked_as_in_annotations(corpus):
    people = (
        "recording,speaker,person\ncall7,Agent,Ann  Lee\ncall7,caller,NA\ncall8,agent,Ann\xa0Lee\ncall8,caller,NA\n"
    )
    files = {f"{call}.rttm": rttm(call, ("agent", "caller")) for call in ("call7", "call8")}
    folder = corpus(files | {"people.csv": people}, ("call7", "call8"))
    assert set(column(folder, "speaker", metadata=folder / "people.csv")) == {"Ann Lee", "call7:caller", "call8:caller"}
    (folder / "people.csv").write_text(people.replace("Ann  Lee", "ann lee"), encoding="utf-8")
    with pytest.raises(UserError, match="line 4: the speaker 'Ann Lee' is spelled almost like 'ann lee'"):
        column(folder, metadata=folder / "people.csv")


def test_a_copy_of_a_call_counts_once(calls, tmp_path, capsys):
    for name in ("first", "second"):
        shutil.copy(calls / "call00.flac", tmp_path / f"{name}.flac")
        (tmp_path / f"{name}.rttm").write_text((calls / "call00.rttm").read_text().replace("call00", name))
    assert set(column(tmp_path, "recording")) == {"first"}
    assert "exact copies of another: 1, such as second of first" in capsys.readouterr().err


def test_markup_becomes_the_spoken_words(corpus):
    said = chat(
        "ANN:\t&-um <how can> [/] how can I help ? •500_3000•",
        "BOB:\tI'm gonna [: going to] ca:ncel 0it (be)cause (.) of the ice+cream@c &*ANN:mhm +... •3600_6000•",
    )
    folder = corpus({"call7.cha": said})
    assert [*map(normalise, column(folder, "text", task="asr"))] == [
        "um how can how can i help",
        "i'm gonna cancel cause of the ice cream",
    ]


def test_switchboards_markup_becomes_the_spoken_words(corpus):
    line = "sw2001A-ms98-a-0001 0.5 3.0 them_1 [laughter-that's] {okeydoke} [febuary/february] th[ink]- [noise]\n"
    folder = corpus({"sw2001A-ms98-a-trans.text": line}, ["sw02001"])
    assert [*map(normalise, column(folder, "text", task="asr"))] == ["them that's okeydoke febuary th"]


@pytest.mark.parametrize(
    "texts", [['"Wait, she said.', "Empty.", 'Nobody came."'], ['"Wait" is what she said.', "Empty.", '"Nobody came.']]
)
def test_common_voice_quotes_nothing_and_lists_clips_several_times(corpus, texts):
    rows = [f"c{number}\t{number}.wav\t{text}\t2\n" for number, text in enumerate(texts)]
    tables = {"validated": rows, "train": rows[:2], "test": rows[2:], "invalidated": ["c9\t9.wav\tbad\t0\n"]}
    files = {f"{name}.tsv": "client_id\tpath\tsentence\tup_votes\n" + "".join(some) for name, some in tables.items()}
    folder = corpus(files, [f"clips/{number}" for number in range(3)])
    assert column(folder, "text", task="asr") == column(folder / "validated.tsv", "text", task="asr") == texts
    assert column(folder, "split", task="asr")[2] == "test"


def test_a_quoted_cell_of_a_tsv_may_still_hold_a_tab_or_a_line_end(corpus):
    folder = corpus({"t.tsv": 'path\tspeaker\ttext\tage\ncall7.wav\tann\t"say\n""hi"""\t3\n'})
    assert column(folder, "text", task="asr") == ['say\n"hi"']


def test_an_audiofolder_has_a_table_for_each_split(corpus):
    files = {
        f"{part}/metadata.csv": f"file_name,transcription,speaker_id\na.wav,hi,{part}\n" for part in ("train", "test")
    }
    assert column(corpus(files, ("train/a", "test/a")), "split", task="asr") == ["test", "train"]


def test_a_recogniser_gets_the_files_utterances_and_not_its_words(corpus):
    words = [
        [{"word": "so", "start": start, "end": start + 0.5, "speaker": n} for start in (a, a + 0.54, a + 1.5)]
        for n, _, a, _ in TURNS
    ]
    grouped = [{"start": a, "end": b, "words": some} for (_, _, a, b), some in zip(TURNS, words, strict=True)]
    assert column(corpus({"call7.json": {"segments": grouped}}), "end", task="asr") == ENDS
    flat = [word for some in words for word in some]
    assert column(corpus({"call7.json": flat}), "text", task="asr") == ["so so so"] * 4


def test_one_file_may_hold_several_sessions(corpus):
    items = [
        {"session_id": call, "speaker": n, "start_time": a, "end_time": b, "words": "hi there"}
        for call in ("call7", "call8")
        for n, _, a, b in TURNS
    ]
    assert column(corpus({"ref.json": items}, ("call7", "call8")), "recording") == ["call7"] * 4 + ["call8"] * 4


def test_what_looks_like_an_annotation_and_is_not_read_is_named(corpus, capsys):
    folder = corpus({"call7.trs": "<Trans/>", "call7.vtt": "WEBVTT\n\n00:01.0 --> 00:02.0\nnobody is named\n"})
    with pytest.raises(UserError, match=r"(?s)no annotation.*Not read: .*call7.trs, .*call7.vtt"):
        column(folder)
    assert column(corpus({"call7.csv": TABLE})) == ENDS
    assert "call7.trs" in capsys.readouterr().err


def test_an_unrelated_file_never_stops_a_run_but_a_table_that_is_not_utf_8_does(corpus):
    strays = {
        "billing.csv": "name;€\nZoë;3\n".encode("cp1252"),
        "settings.json": "{,}",
        "a.parquet": "",
        "b.jsonl": b"\xff",
    }
    assert column(corpus(strays | {"call7.json": segments({"word": "so"})})) == ENDS
    with pytest.raises(UserError, match=r"turns\.csv is not UTF-8"):
        column(corpus({"turns.csv": TABLE.replace("ann", "Zoë").encode("cp1252")}))


@pytest.mark.parametrize(
    ("intervals", "encoding"),
    [
        ([("5e-05", 3, "hello")], "utf-8"),
        ([(0.5, 3, "Zoë")], "latin-1"),
        ([(0.5, 1.5, "how"), (1.5, 1.5, "sp"), (1.5, 3, "now")], "utf-8"),
        ([(0.5, 1.501, "how"), (1.5, 3, "now")], "utf-8"),
    ],
)
def test_textgrids_as_aligners_write_them(corpus, intervals, encoding):
    tier = f'"IntervalTier" "Zoë" 0 14 {len(intervals)}\n'
    head = f'File type = "ooTextFile"\nObject class = "TextGrid"\n0 14 <exists> 1 {tier}'
    body = "".join(
        f'intervals [{n}]:\nxmin = {a}\nxmax={b}\ntext = "{t}" ! 7\n' for n, (a, b, t) in enumerate(intervals)
    )
    folder = corpus({"call7.TextGrid": (head + body).encode(encoding)})
    assert (column(folder), column(folder, "speaker")) == ([3.0], ["Zoë"])


def test_very_short_turns_are_told_why_they_cannot_be_probed(corpus, capsys):
    column(corpus({"call7.csv": "speaker,start,end\n" + "".join(f"{n},{a},{a + 0.4}\n" for n, _, a, _ in TURNS)}))
    assert "4 of 4 turns last 0.6 s or less" in capsys.readouterr().err


def test_clips_of_a_table_without_speakers_each_stand_for_one(corpus, capsys):
    folder = corpus({"metadata.csv": "file_name,transcription\na.wav,hi\nb.wav,so\n"}, ("a", "b"))
    assert column(folder, "speaker", task="asr") == ["a", "b"]
    assert "each recording stands for one" in capsys.readouterr().err


def test_an_items_own_type_may_say_that_it_is_no_word(corpus):
    typed = TABLE.replace("text\n", "text,type\n").replace("there\n", "there,word\n") + "ann,3,3.5,door,noise\n"
    assert column(corpus({"call7.csv": typed})) == ENDS


def test_a_transcript_that_names_nobody_is_named_with_that_reason(corpus):
    with pytest.raises(UserError, match=r"call7\.json does not say who speaks"):
        column(corpus({"call7.json": {"segments": [{"start": 1, "end": 2, "text": "hi"}]}}))
