"""One call in every format, mangled files, and real annotation files."""

import contextlib
import gzip
import json
import shutil

import numpy as np
import parselmouth
import pympi
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from parselmouth.praat import call as praat

from tests.support.corpora import RATE, write_call
from turnprobe import pipelines
from turnprobe.extract import UserError
from turnprobe.extract.audio import Audio
from turnprobe.extract.corpus import text_files
from turnprobe.extract.corpus.model import Findings
from turnprobe.extract.corpus.reading import read_corpus

NAME = "sw02001"
SEGMENTS = [("A", 0, 1.0, 4.25), ("B", 1, 3.0, 3.5), ("B", 1, 4.5, 7.0), ("A", 0, 7.5, 9.0), ("A", 0, 9.5, 12.5)]
EXPECTED = [["A", 0, 1.0, 4.25, 5.55], ["B", 1, 4.5, 7.0, 8.3], ["A", 0, 7.5, 12.5, 13.8]]
WORDS = [(n, c, a + (b - a) * half, a + (b - a) * (half + 0.5)) for n, c, a, b in SEGMENTS for half in (0, 0.5)]
IGNORED = "ignore_time_segment_in_scoring"
LAUGH = ("B", 1, 15.0, 17.0)


def lines(path, template, rows=SEGMENTS, header=""):
    fields = [{"n": n, "c": c, "c1": c + 1, "a": a, "b": b, "d": b - a, "i": i} for i, (n, c, a, b) in enumerate(rows)]
    path.write_text(header + "".join(template.format(**values) + "\n" for values in fields), encoding="utf-8")


def textgrid(path, tiers, command="Save as text file"):
    """Let Praat itself write the file."""
    grid = parselmouth.TextGrid(0, 20, [f"t{n}" for n in range(len(tiers))], [])
    for number, (name, entries) in enumerate(tiers.items(), start=1):
        praat(grid, "Set tier name", number, name)
        for edge in sorted({edge for start, end, _ in entries for edge in (start, end)} - {0, 20}):
            praat(grid, "Insert boundary", number, edge)
        for start, end, text in entries:
            praat(
                grid, "Set interval text", number, praat(grid, "Get interval at time", number, (start + end) / 2), text
            )
    praat(grid, command, str(path))


def said(speaker, rows=SEGMENTS, text="hello"):
    return [(a, b, text) for n, _, a, b in rows if n == speaker]


def split_audio(folder):
    for channel, side in zip(soundfile.read(folder / f"{NAME}.wav")[0].T, "AB", strict=True):
        soundfile.write(folder / f"{NAME}_{side}.wav", channel, RATE)
    (folder / f"{NAME}.wav").unlink()


def elan(folder):
    document = pympi.Eaf()
    document.add_linked_file(f"file:///elsewhere/{NAME}.wav", mimetype="audio/x-wav")
    for speaker in "AB":
        document.add_tier(f"speech@{speaker}", part=speaker)
        document.add_tier(f"gaze@{speaker}", part=speaker)
        document.add_annotation(f"gaze@{speaker}", 0, 19_000, "away")
        for start, end, text in [*said(speaker), *said(speaker, [LAUGH], "[laughter]")]:
            document.add_annotation(f"speech@{speaker}", round(1000 * start), round(1000 * end), text)
    document.to_file(folder / "session.eaf")


def chat(folder):
    header = f"@UTF8\n@Begin\n@Participants:\tA Adult, B Adult\n@Media:\t{NAME}, audio\n"
    body = "".join(f"*{n}:\thello <there> [>] . \x15{1000 * a:.0f}_{1000 * b:.0f}\x15\n" for n, _, a, b in SEGMENTS)
    (folder / "talk.cha").write_text(f"{header}{body}*B:\t&=laughs . \x1515000_17000\x15\n*B:\t0 .\n@End\n")


def lhotse(folder, as_cuts=False):
    recording = {
        "id": NAME,
        "sources": [
            {"type": "command", "channels": [c], "source": f"sph2pipe -f wav -p -c {c + 1} {NAME}.wav"} for c in (0, 1)
        ],
    }
    cut_start = 0.5 if as_cuts else 0
    supervisions = [
        {"id": str(a), "recording_id": NAME, "start": a - cut_start, "duration": b - a, "channel": c, "speaker": n}
        for n, c, a, b in SEGMENTS
    ]
    cut = {"id": "cut", "start": 0.5, "duration": 19, "supervisions": supervisions, "recording": recording}
    for name, items in (
        {"cuts": [cut]}.items() if as_cuts else {"recordings": [recording], "supervisions": supervisions}.items()
    ):
        (folder / f"swbd_{name}_train.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, items)).encode()))


def kaldi(folder):
    (folder / "wav.scp").write_text(
        "".join(f"{NAME}-{s} /opt/sox {NAME}.wav -t wav -r 8000 - remix {c} |\n" for c, s in ((1, "A"), (2, "B")))
    )
    lines(folder / "segments", f"u{{i}} {NAME}-{{n}} {{a}} {{b}}")
    lines(folder / "utt2spk", "u{i} {n}")


def switchboard(folder):
    for side in "AB":
        rows = [row for row in SEGMENTS if row[0] == side]
        lines(
            folder / f"sw2001{side}-ms98-a-trans.text",
            "sw2001{n}-ms98-a-000{i} {a} {b} hi [noise] there",
            rows,
            f"sw2001{side}-ms98-a-0009 0 0.9 [silence]\n",
        )


def whisperx(folder):
    segments = [
        {
            "start": a - 0.3,
            "end": b + 0.3,
            "speaker": n,
            "words": [{"word": "7"}, *({"word": "so", "start": w[2], "end": w[3]} for w in WORDS[2 * i : 2 * i + 2])],
        }
        for i, (n, _, a, b) in enumerate(SEGMENTS)
    ]
    (folder / f"{NAME}.json").write_text(json.dumps({"segments": segments, "language": "en"}))


def grid_per_speaker(folder):
    for side in "AB":
        textgrid(folder / f"{NAME}_{side}.TextGrid", {"words": said(side, WORDS)})


FORMATS = {
    "TextGrid, long": lambda f: textgrid(
        f / f"{NAME}.TextGrid", {"A": said("A"), "B": said("B") + said("B", [LAUGH], "sil")}
    ),
    "TextGrid, short": lambda f: textgrid(
        f / f"{NAME}.TextGrid", {s: said(s) for s in "AB"}, "Save as short text file"
    ),
    "TextGrid, UTF-16": lambda f: textgrid(f / f"{NAME}.TextGrid", {s: said(s, text="ở địa") for s in "AB"}),
    "TextGrid, words and phones": lambda f: textgrid(
        f / f"{NAME}.TextGrid", {f"{s} - {level}": said(s, WORDS) for s in "AB" for level in ("words", "phones")}
    ),
    "TextGrid per speaker": grid_per_speaker,
    "TextGrid and audio per speaker": lambda f: (grid_per_speaker(f), split_audio(f)),
    "RTTM and audio per speaker": lambda f: (
        lines(f / "all.rttm", f"SPEAKER {NAME} 1 {{a}} {{d}} <NA> <NA> {{n}} <NA> <NA>"),
        split_audio(f),
    ),
    "ELAN": elan,
    "CHAT": chat,
    "STM": lambda f: lines(
        f / "all.stm",
        f"{NAME} {{n}} {{n}} {{a}} {{b}} <o,f0,male> hi",
        header=f";; note\n{NAME} A inter_segment_gap 0 1 <o,,unknown>\n{NAME} B B 15 17 {IGNORED}\n",
    ),
    "CTM": lambda f: lines(f / "all.ctm", f"{NAME} {{n}} {{a}} {{d}} hi 0.9", WORDS, f"{NAME} B 15 2 <sil>\n"),
    "lhotse": lhotse,
    "lhotse cuts": lambda f: lhotse(f, as_cuts=True),
    "Kaldi, a recording per side": kaldi,
    "Switchboard": switchboard,
    "WhisperX": whisperx,
    "flat words": lambda f: (f / f"{NAME}.json").write_text(
        json.dumps([{"word": "so", "start": a, "end": b, "speaker": n} for n, _, a, b in WORDS])
    ),
    "TSV with other names": lambda f: lines(
        f / "t.tsv", f"{NAME}\t{{n}}\t{{a}}\t{{b}}", header="File Name\tSpeaker ID\tOnset (s)\tOffset (s)\n"
    ),
    "a table per recording, in ms": lambda f: lines(
        f / f"{NAME}.csv", "{n},{a}e3,{b}e3", header="spk,start_ms,end_ms\n"
    ),
    "clock times": lambda f: lines(
        f / "t.csv", f"{NAME},{{n}},0:00:{{a}},00:{{b}}", header="recording,talker,begin,stop\n"
    ),
    "JSON Lines": lambda f: lines(
        f / "m.jsonl", f'{{{{"audio_filepath": "{NAME}.wav", "speaker": "{{n}}", "offset": {{a}}, "duration": {{d}}}}}}'
    ),
}


@pytest.fixture
def call(tmp_path):
    folder = write_call(tmp_path / "é corpus", NAME, SEGMENTS)
    (folder / f"{NAME}.rttm").unlink()
    return folder


def listed(corpus, **options):
    cuts = pipelines.cuts(corpus, snap="off", speaker_scope="corpus", **options)
    assert set(cuts["recording"]) == {NAME}
    return cuts[["speaker", "channel", "start", "turn_end", "end"]].to_numpy().tolist()


@pytest.mark.parametrize("form", FORMATS)
def test_one_call_in_every_format_gives_the_same_cuts(call, form):
    FORMATS[form](call)
    assert listed(call) == EXPECTED


def test_annotations_elsewhere_and_labels_of_ones_own(call, tmp_path):
    (tmp_path / "notes").mkdir()
    textgrid(tmp_path / f"notes/{NAME}.TextGrid", {"A": said("A"), "B": said("B") + said("B", [LAUGH], "Stille")})
    assert len(listed(call, annotations=tmp_path / "notes")) == 4
    assert listed(call, annotations=tmp_path / "notes", silence_labels="stille") == EXPECTED


@pytest.mark.parametrize(
    ("name", "entries", "message"),
    [
        ("english", said("A"), "'A' and 'english' cover the same times"),
        ("ogen", [(n, n + 1, "xg"[n % 2]) for n in range(20)], "'ogen' holds a few codes"),
    ],
)
def test_an_unclear_tier_is_never_guessed_to_be_a_speaker(call, name, entries, message):
    textgrid(call / f"{NAME}.TextGrid", {"A": said("A"), "B": said("B"), name: entries})
    with pytest.raises(UserError, match=f"{message}.*--tiers"):
        listed(call)
    assert listed(call, tiers="A,B") == EXPECTED


def test_an_oversized_annotation_is_refused_even_when_compressed(call, monkeypatch):
    monkeypatch.setattr(text_files, "MOST_BYTES", 10_000)
    (call / "cuts.jsonl.gz").write_bytes(gzip.compress(b" " * 1_000_000))
    with pytest.raises(UserError, match="the limit for one annotation file"):
        pipelines.cuts(call)


PIECES = st.sampled_from(
    [
        *'\n\n\t ,;"{}[]:|-',
        NAME,
        "A",
        "B",
        "1",
        "2",
        "0",
        "1.5",
        "-3",
        "1e999",
        "nan",
        "null",
        "<NA>",
        "SPEAKER",
        "é",
        "\0",
        '"start"',
        '"speaker"',
    ]
)
FUZZED = [
    "STM",
    "CTM",
    "Switchboard",
    "WhisperX",
    "JSON Lines",
    "clock times",
    "lhotse cuts",
    "Kaldi, a recording per side",
    "RTTM and audio per speaker",
]


@pytest.mark.slow
@pytest.mark.parametrize("form", FUZZED)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow], max_examples=120)
@given(st.integers(0, 9), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), PIECES), min_size=1, max_size=4))
def test_a_mangled_file_ends_in_cuts_or_our_own_error(call, form, which, edits):
    if all(path.suffix == ".wav" for path in call.iterdir()):
        FORMATS[form](call)
    files = sorted(path for path in call.iterdir() if path.suffix != ".wav")
    path = files[which % len(files)]
    unpack, pack = (gzip.decompress, gzip.compress) if path.suffix == ".gz" else (bytes, bytes)
    text = unpack(original := path.read_bytes()).decode()
    for place, removed, piece in edits:
        text = text[: int(place * len(text))] + piece + text[int(place * len(text)) + removed :]
    path.write_bytes(pack(text.encode()))
    try:
        with contextlib.suppress(UserError):
            for recording in read_corpus(call, Findings()).recordings:
                assert all(0 <= s.start < s.end <= recording.audio.duration for s in recording.segments)
    finally:
        path.write_bytes(original)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "audio", "seconds", "speakers", "segments"),
    [
        ("rttm/ES2002a.*", ["ES2002a"], 1273, {"FEE005", "MEE006", "MEE007", "MEE008"}, 236),
        ("rttm/afjiv.rttm", ["afjiv"], 152, {f"spk0{n}" for n in range(5)}, 28),
        ("textgrid/day1*", ["day1_consultation01"], 458, {"Doctor", "Patient"}, None),
        (
            "textgrid/day1*",
            ["day1_consultation01_doctor", "day1_consultation01_patient"],
            458,
            {"Doctor", "Patient"},
            None,
        ),
        ("textgrid/mfa*", ["mfa_michael"], 1.4, {"corpus"}, 1),
        ("textgrid/michael*", ["michaelandsickmichael_short_tg"], 53, {"michael", "sickmichael"}, 7),
        ("textgrid/viet*", ["vietnamese"], 1, {"talker"}, 1),
        ("eaf/*", ["DVA13U"], 901, {"spreker1", "spreker2"}, None),
        ("chat/*", ["KB0RE000"], 600, {"PS002", "PS006", "KB0PSUN"}, None),
        ("stm/*", [], 0, {"Diane", "Sheila"}, 13),
        ("ctm/SNG0072.ctm", ["SNG0072"], 120, {"A", "B"}, None),
    ],
)
def test_real_annotation_files(real_data, tmp_path, files, audio, seconds, speakers, segments):
    (corpus := tmp_path / "corpus").mkdir()
    for path in (real_data / "annotations").glob(files):
        shutil.copy(path, corpus)
    for name in audio:
        soundfile.write(corpus / f"{name}.flac", np.zeros(round(seconds * 8000)), 8000)
    (recording,) = read_corpus(corpus, Findings()).recordings
    assert {segment.speaker for segment in recording.segments} == speakers
    assert len(recording.segments) == (segments or len(recording.segments))


def test_real_manifests_that_synthesise_audio_are_refused_and_real_audio_is_read(real_data):
    with pytest.raises(UserError, match="runs 'sox' for more than decoding"):
        pipelines.cuts(real_data / "annotations/lhotse")
    for name in ("stereo.sph", "stereo.mp3"):
        assert Audio.open(real_data / "annotations/audio" / name).read().shape == (8000, 2)
