"""One call in every format, mangled files, and real annotation files."""

import contextlib
import gzip
import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.annotations import FORMATS, LAUGH, NAME, said, textgrid
from tests.support.corpora import write_call
from turnprobe import pipelines
from turnprobe.extract import UserError
from turnprobe.extract.audio import Audio
from turnprobe.extract.corpus import text_files
from turnprobe.extract.corpus.model import Findings
from turnprobe.extract.corpus.reading import read_corpus

SEGMENTS = [("A", 0, 1.0, 4.25), ("B", 1, 3.0, 3.5), ("B", 1, 4.5, 7.0), ("A", 0, 7.5, 9.0), ("A", 0, 9.5, 12.5)]
EXPECTED = [["A", 0, 1.0, 4.25, 5.55], ["B", 1, 4.5, 7.0, 8.3], ["A", 0, 7.5, 12.5, 13.8]]


@pytest.fixture
def call(tmp_path):
    folder = write_call(tmp_path / "é corpus", NAME, SEGMENTS)
    (folder / f"{NAME}.rttm").unlink()
    return folder


def listed(corpus, **options):
    """Return the cuts, with each speaker named by their channel."""
    cuts = pipelines.cuts(corpus, snap="off", speaker_scope="corpus", **options)
    assert set(cuts["recording"]) == {NAME}
    assert len(cuts.groupby(["speaker", "channel"])) == cuts["speaker"].nunique()
    cuts["speaker"] = cuts["channel"].map("AB".__getitem__)
    return cuts[["speaker", "channel", "start", "turn_end", "end"]].to_numpy().tolist()


@pytest.mark.parametrize("form", FORMATS)
def test_one_call_in_every_format_gives_the_same_cuts(call, form):
    FORMATS[form](call, SEGMENTS)
    assert listed(call) == EXPECTED


def random_conversation(rng):
    """After a segment each by themselves, the two talk with pauses, lapses, backchannels and overlaps."""
    rows, free, now = [("A", 0, 1.0, 2.0), ("B", 1, 2.5, 3.5)], [200, 350], 350
    while True:
        channel = rng.integers(2)
        start = max(now + rng.choice([-60, -10, 4, 30, 90, 250]), free[channel] + 2, round(100 * rows[-1][2]) + 2)
        end = start + 2 * rng.integers(10, rng.choice([40, 120]))
        if end > 1450:
            return rows
        rows.append(("AB"[channel], int(channel), int(start) / 100, int(end) / 100))
        free[channel], now = end, max(now, end)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_random_conversations_give_the_same_cuts_in_every_format(tmp_path, seed):
    rows = random_conversation(np.random.default_rng(seed))

    def cuts_in(folder):
        """How much more than 5 s a long turn keeps depends on its speaker's name."""
        return [(*who, max(start, end - 5), end, tail) for *who, start, end, tail in listed(folder)]

    expected = cuts_in(write_call(tmp_path / "RTTM", NAME, rows))
    for form, write in FORMATS.items():
        folder = shutil.copytree(tmp_path / "RTTM", tmp_path / form, ignore=shutil.ignore_patterns("*.rttm"))
        write(folder, rows)
        assert cuts_in(folder) == expected, form


def test_annotations_elsewhere_and_labels_of_ones_own(call, tmp_path):
    (tmp_path / "notes").mkdir()
    textgrid(
        tmp_path / f"notes/{NAME}.TextGrid",
        {"A": said("A", SEGMENTS), "B": said("B", SEGMENTS) + said("B", [LAUGH], "Stille")},
    )
    assert len(listed(call, annotations=tmp_path / "notes")) == 4
    assert listed(call, annotations=tmp_path / "notes", silence_labels="stille") == EXPECTED


@pytest.mark.parametrize(
    ("name", "entries", "message"),
    [
        ("english", said("A", SEGMENTS), "'A' and 'english' cover the same times"),
        ("ogen", [(n, n + 1, "xg"[n % 2]) for n in range(20)], "'ogen' holds a few codes"),
    ],
)
def test_an_unclear_tier_is_never_guessed_to_be_a_speaker(call, name, entries, message):
    textgrid(call / f"{NAME}.TextGrid", {"A": said("A", SEGMENTS), "B": said("B", SEGMENTS), name: entries})
    with pytest.raises(UserError, match=f"{message}.*--tiers"):
        listed(call)
    assert listed(call, tiers="A,B") == EXPECTED


def test_an_oversized_annotation_is_refused_even_when_compressed(call, monkeypatch):
    monkeypatch.setattr(text_files, "MOST_BYTES", 10_000)
    (call / "cuts.jsonl.gz").write_bytes(gzip.compress(b'{"id": 1, "supervisions": []}' + b" " * 1_000_000))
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


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMATS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow], max_examples=15)
@given(st.integers(0, 9), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), PIECES), min_size=1, max_size=4))
def test_a_mangled_file_ends_in_cuts_or_our_own_error(call, form, which, edits):
    if all(path.suffix == ".wav" for path in call.rglob("*.*")):
        FORMATS[form](call, SEGMENTS)
    files = sorted(path for path in call.rglob("*") if path.is_file() and path.suffix != ".wav")
    path = files[which % len(files)]
    unpack, pack = (gzip.decompress, gzip.compress) if path.suffix == ".gz" else (bytes, bytes)
    text = unpack(original := path.read_bytes()).decode("latin-1")
    for place, removed, piece in edits:
        text = text[: int(place * len(text))] + piece + text[int(place * len(text)) + removed :]
    path.write_bytes(pack(text.encode("latin-1")))
    try:
        with contextlib.suppress(UserError):
            cuts = pipelines.cuts(call, snap="off", task=("turns", "asr")[which % 2], jobs=1)
            assert cuts.eval("0 <= start < turn_end <= end <= 20").all()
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


RESAVINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "a byte-order mark": lambda text: "\ufeff" + text,
    "no last line end": lambda text: text.rstrip("\n"),
    "empty lines at the end": lambda text: text + "\n\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("form", [form for form in FORMATS if "lhotse" not in form and "UTF-16" not in form])
def test_saving_a_file_another_way_changes_no_cut(call, form):
    FORMATS[form](call, SEGMENTS)
    texts = {path: path.read_text() for path in call.rglob("*") if path.is_file() and path.suffix != ".wav"}
    for way, resaved in RESAVINGS.items():
        for path, text in texts.items():
            path.write_bytes(resaved(text).encode())
        assert listed(call) == EXPECTED, way
