"""One call, written in each format and in the ways that people really save them."""

import re
import shutil
import unicodedata

import pandas as pd
import pytest

from tests.support.corpora import write_call
from turnprobe import pipelines
from turnprobe.extract import UserError

SEGMENTS = [("Zoé", 0, 1.0, 4.25), ("Na", 1, 4.5, 7.0), ("Zoé", 0, 7.5, 9.0), ("Zoé", 0, 9.5, 12.5)]
EXPECTED = [["Zoé", 0, 1.0, 4.25, 5.55], ["Na", 1, 4.5, 7.0, 8.3], ["Zoé", 0, 7.5, 12.5, 13.8]]
TABLE = "audio,speaker,start,end,channel\n" + "".join(f"call.wav,{n},{a},{b},{c}\n" for n, c, a, b in SEGMENTS)


@pytest.fixture
def call(tmp_path):
    return write_call(tmp_path / "my corpus", "call", SEGMENTS)


def listed(corpus, **options):
    cuts = pipelines.cuts(corpus, snap="off", **options)
    return cuts[["speaker", "channel", "start", "turn_end", "end"]].to_numpy().tolist()


def rewrite(path, change):
    path.write_bytes(change(path.read_text(encoding="utf-8")).encode())


RTTM_FORMS = {
    "plain": lambda text: text,
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "runs of spaces": lambda text: text.replace(" ", "   "),
    "nine fields": lambda text: text.replace(" <NA>\n", "\n"),
    "comments and speaker lines": lambda t: ";; by hand\n\nSPKR-INFO call 1 <NA> <NA> <NA> unknown Zoé <NA> <NA>\n" + t,
    "no order": lambda text: "\n".join(text.split("\n")[::-1]),
    "channels from 0": lambda text: text.replace("call 1", "call 0").replace("call 2", "call 1"),
    "no channels": lambda text: text.replace("call 1", "call NA").replace("call 2", "call NA"),
    "one channel for all": lambda text: text.replace("call 2", "call 1"),
    "decimal commas": lambda text: text.replace(".", ","),
    "a placeholder name": lambda text: text.replace("call", "waveform"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "every line twice": lambda text: text + text,
}


@pytest.mark.parametrize("form", RTTM_FORMS)
def test_rttm(call, form):
    rewrite(call / "call.rttm", RTTM_FORMS[form])
    assert listed(call) == EXPECTED


def test_capital_extensions_subfolders_and_macos_leftovers(call):
    (call / "audio").mkdir()
    (call / "call.wav").rename(call / "audio/call.WAV")
    (call / "call.rttm").rename(call / "all.RTTM")
    for name in ("._all.rttm", "audio/._call.wav"):
        (call / name).write_bytes(b"\x00\x05\x16\x07\xff")
    assert listed(call) == listed(call / "all.RTTM") == EXPECTED


def test_a_uem_region_bounds_turns_and_tails(call):
    (call / "all.uem").write_text("call NA 2.0 7.4\nother 1 0 5\ncall NA 9.2 12.0\n")
    assert listed(call) == [["Zoé", 0, 2.0, 4.25, 5.55], ["Na", 1, 4.5, 7.0, 7.4]]


TABLE_FORMS = {
    "plain": lambda text: text,
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons and decimal commas": lambda t: t.replace(",", ";").replace(".", ",").replace("call,wav", "call.wav"),
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals and spaces": lambda text: text.replace("audio,speaker", "Audio, SPEAKER "),
    "a title and empty rows": lambda text: "Calls, March\n\n" + text.replace("\n", "\n,,,,\n\n"),
    "channels from 1": lambda text: text.replace(",1\n", ",2\n").replace(",0\n", ",1\n"),
    "channel letters": lambda text: text.replace(",1\n", ",B\n").replace(",0\n", ",A\n"),
    "no channels": lambda text: text.replace(",1\n", ",\n").replace(",0\n", ",\n"),
    "paths from the parent": lambda text: text.replace("call.wav", "my corpus/call.wav"),
}


@pytest.mark.parametrize("form", TABLE_FORMS)
def test_table(call, form):
    (call / "call.rttm").unlink()
    (call / "turns.csv").write_bytes(TABLE_FORMS[form](TABLE).encode())
    assert listed(call / "turns.csv") == listed(call) == EXPECTED


def test_kaldi_segments(call):
    (call / "wav.scp").write_text("call call.wav\n")
    (call / "segments").write_text("".join(f"u{n} call {a} {b}\n" for n, (_, _, a, b) in enumerate(SEGMENTS)))
    (call / "utt2spk").write_text("".join(f"u{n} {name}\n" for n, (name, *_) in enumerate(SEGMENTS)), encoding="utf-8")
    (call / "text").write_text("u2 good\nu3\tmorning all\n")
    assert listed(call) == EXPECTED
    assert pipelines.cuts(call, snap="off")["text"].tolist() == ["", "", "good morning all"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text),
        lambda text: text.replace("call ", "call\t"),
    ],
)
def test_kaldi_files_as_people_save_them(call, saved):
    (call / "call.wav").rename(call / "é call.wav")
    files = {
        "wav.scp": "call é call.wav\n",
        "segments": "".join(f"u{n} call {a} {b}\n" for n, (_, _, a, b) in enumerate(SEGMENTS)),
        "utt2spk": "".join(f"u{n} {name}\n" for n, (name, *_) in enumerate(SEGMENTS)),
    }
    for name, text in files.items():
        (call / name).write_bytes(saved(text).encode())
    assert listed(call) == EXPECTED


def test_a_command_in_wav_scp_is_refused_and_never_run(call):
    (call / "wav.scp").write_text(f"call touch {call.parent / 'ran'} |\n")
    (call / "utt2spk").write_text("call ann\n")
    with pytest.raises(UserError, match=r"wav.scp, line 1.*'touch'"):
        pipelines.cuts(call)
    assert not (call.parent / "ran").exists()


def test_speaker_0001_is_not_speaker_1(call):
    (call / "t.csv").write_text(TABLE.replace("Zoé", "0001").replace("Na", "1"))
    assert [row[0] for row in listed(call / "t.csv", speaker_scope="corpus")] == ["0001", "1", "0001"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("call.rttm", "SPEAKER call 1 1.0 311.4 <NA> <NA> a <NA> <NA>", r"line 1: the segment ends at 312.4 s.*20.0 s"),
        ("call.rttm", "SPEAKER call 1 3.0 -1 <NA> <NA> a <NA> <NA>", "line 1: the segment runs from 3 s to 2 s"),
        ("call.rttm", "\nSPEAKER call 1 nan 1 <NA> <NA> a <NA> <NA>", "line 2: 'nan' is not a time"),
        ("call.rttm", "SPEAKER call 1 1 2", "line 1: this is not an RTTM line"),
        ("call.rttm", "SPEAKER call 1 1 2 <NA> <NA> <NA> <NA> <NA>", "line 1: the speaker is empty"),
        (
            "t.csv",
            "audio,speaker,start,end\ncall.wav,Bob,1,2\ncall.wav,NA,3,4",
            "line 3: the audio or the speaker is empty",
        ),
        ("call.rttm", "SPEAKER call 3 1 2 <NA> <NA> a <NA> <NA>", "not among the 2"),
        ("more.rttm", "SPEAKER lost 1 1 2 <NA> <NA> a <NA> <NA>", "no audio for lost"),
        ("more.rttm", "SPEAKER call 1 1 2 <NA> <NA> a <NA> <NA>", "annotate call differently"),
        ("t.csv", "file,who\ncall.wav,a", "no header with the columns audio and speaker"),
        ("t.csv", "audio,speaker,start,end\ncall.wav,a,1,5,2,5", "line 2: there are more cells"),
        ("t.csv", 'audio,speaker,start,end\ncall.wav,a,1.5,"1,002"', "thousands or decimals"),
        ("t.csv", "audio,speaker,t0,t1\ncall.wav,a,1,2\ncall.wav,b,3,4", "needs start and end"),
        ("t.csv", "audio,speaker,start,end\ncall.wav,Bob,1,2\ncall.wav,bob,3,4", "'bob' is spelled almost like 'Bob'"),
        ("t.csv", "audio,speaker\ngone.wav,a", "gone.wav: there is no such audio file"),
    ],
)
def test_faults_name_their_place_and_cause(call, name, text, message):
    (call / name).write_text(text)
    with pytest.raises(UserError, match=message):
        pipelines.cuts(call / name if name.endswith("csv") else call)


def test_skip_errors_goes_on_and_lists_what_it_left_out(call, capsys):
    for name in ("empty", "truncated"):
        write_call(call, name, SEGMENTS)
    (call / "empty.wav").write_bytes(b"")
    (call / "truncated.wav").write_bytes((call / "call.wav").read_bytes()[:100_000])
    with pytest.raises(UserError, match=r"(?s)empty.wav cannot be read.*--skip-errors"):
        listed(call)
    assert listed(call, skip_errors=True) == EXPECTED
    said = capsys.readouterr().err
    assert "Skipped empty" in said
    assert "Skipped truncated" in said


@pytest.mark.slow
def test_a_flac_damaged_in_the_middle_is_found_before_extraction(calls, tmp_path):
    corpus = shutil.copytree(calls, tmp_path / "calls")
    content = bytearray((corpus / "call03.flac").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 200_000] = bytes(200_000)
    (corpus / "call03.flac").write_bytes(content)
    with pytest.raises(UserError, match=r"call03\.flac"):
        pipelines.extract(corpus, tmp_path / "run")
    assert not (tmp_path / "run/cache.zarr").exists()
    assert "call03" not in set(pipelines.extract(corpus, tmp_path / "run", skip_errors=True)["recording"])


def test_names_stay_text_in_the_listing(tmp_path, turnprobe):
    corpus = write_call(tmp_path, "call", [("=cmd()", 0, 1, 3), ("../up", 1, 4, 6)])
    done = turnprobe("cuts", corpus, "--snap", "off", "--audio", tmp_path / "wavs")
    (tmp_path / "listing.csv").write_text(done.stdout)
    cuts = pd.read_csv(tmp_path / "listing.csv")
    assert cuts["speaker"].tolist() == ["'=cmd()", "../up"]
    assert sorted(path.stem for path in (tmp_path / "wavs").iterdir()) == sorted(cuts["cut"])
