"""`cuts` and `prosody` keep a user's files, and nothing that turnprobe wrote joins a corpus."""

import resource
import shutil
from contextlib import contextmanager

import pytest
import soundfile

from tests.support.corpora import write_call
from turnprobe import pipelines
from turnprobe.extract.audio import Audio
from turnprobe.extract.augment.splicing import Splice, write_spliced
from turnprobe.extract.corpus.model import Cut, Findings
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.errors import UserError

SPEECH = [("ann", 0, 1, 2), ("bob", 1, 3, 9), ("ann", 0, 10, 13)]
FIRST, LAST = "call_ann_00002000.wav", "call_ann_00013000.wav"


@pytest.fixture
def corpus(tmp_path):
    return write_call(tmp_path / "corpus", "call", SPEECH)


def cuts(corpus, **options):
    return pipelines.cuts(corpus, snap="off", **options)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def recordings(corpus):
    return [recording.name for recording in read_corpus(corpus, Findings()).recordings]


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", [LAST, "call.TextGrid"])
def test_cuts_writes_nothing_if_a_users_file_is_in_the_way(corpus, tmp_path, name):
    out = tmp_path / "out"
    out.mkdir()
    (out / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"{name} exists.*--overwrite"):
        cuts(corpus, audio=out, textgrid=out)
    assert contents(tmp_path) == before
    cuts(corpus, audio=out, textgrid=out, overwrite=True)
    assert (out / name).read_bytes() != b"mine"


def test_the_same_cuts_command_can_be_run_again(corpus, tmp_path):
    for _ in range(2):
        cuts(corpus, audio=tmp_path / "out", textgrid=tmp_path / "out")
    samples, _ = soundfile.read(tmp_path / "out" / FIRST)
    assert (samples == soundfile.read(corpus / "call.wav")[0][16_000:52_800, 0]).all()


def test_a_wav_that_was_edited_since_is_the_users(corpus, tmp_path):
    cuts(corpus, audio=tmp_path / "out")
    edited = tmp_path / "out" / FIRST
    edited.write_bytes(edited.read_bytes()[:-400] + bytes(400))
    with pytest.raises(UserError, match="--overwrite"):
        cuts(corpus, audio=tmp_path / "out")


@pytest.mark.parametrize("inside", [".", "cuts", "deep/down"])
def test_wavs_of_cuts_never_join_the_corpus_around_them(corpus, tmp_path, inside):
    cuts(corpus, audio=tmp_path / "out")
    shutil.copytree(tmp_path / "out", corpus / inside, dirs_exist_ok=True)
    (corpus / "call.rttm").unlink()
    assert recordings(corpus) == ["call"]


def test_a_wav_of_a_cut_is_not_mistaken_for_the_clip_of_the_same_name(tmp_path):
    corpus = tmp_path / "corpus"
    write_call(corpus / "audio", "one", SPEECH[:1], seconds=3, channels=1)
    (corpus / "clips.csv").write_text("audio,speaker,text\none.wav,ann,hello\n")
    first, second = (cuts(corpus / "clips.csv", task="asr", audio=corpus / "cuts") for _ in range(2))
    assert first.equals(second)


def test_wavs_of_cuts_are_a_corpus_when_they_are_asked_for(corpus):
    cuts(corpus, audio=corpus / "cuts" / "ann")
    assert len(recordings(corpus / "cuts")) == 3
    (corpus / "listed.csv").write_text(f"audio,speaker\ncuts/ann/{FIRST},ann\n{LAST},ann\n")
    assert len(recordings(corpus / "listed.csv")) == 2


def test_cuts_on_a_full_disk_is_one_message_and_leaves_nothing(corpus, tmp_path):
    before = contents(tmp_path)
    with files_of_at_most(200_000), pytest.raises(UserError, match="The disk is full"):  # The first cut fits.
        cuts(corpus, audio=tmp_path / "new" / "out", textgrid=tmp_path / "turns")
    assert contents(tmp_path) == before


def test_splicing_on_a_full_disk_is_one_message_and_leaves_nothing(corpus, tmp_path):
    splice = Splice(Cut("cut", "call", 1, "bob", 3.0, 9.0, 9.0))
    before = contents(tmp_path)
    with files_of_at_most(10_000), pytest.raises(OSError, match="too large"):
        write_spliced(splice, {"call": Audio.open(corpus / "call.wav")}, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_prosody_writes_over_another_file_only_with_overwrite(tmp_path):
    audio = write_call(tmp_path, "call", [("ann", 0, 0.1, 0.4)], seconds=0.5, channels=1) / "call.wav"
    output = tmp_path / "prosody.csv"
    output.write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        pipelines.prosody(audio, output)
    assert output.read_text() == "mine"
    pipelines.prosody(audio, output, overwrite=True)
    pipelines.prosody(audio, output)
    assert output.read_text().startswith("time,f0_hz")


@pytest.mark.parametrize(
    "sign", ["cache.zarr/zarr.json", "parts/study.json", "parts/a/key.json", "written.json", "report.html"]
)
def test_a_run_or_its_results_inside_the_corpus_are_not_read(corpus, sign):
    (corpus / "call.rttm").unlink()
    table = "speaker,start,end\nann,1,2\n"
    for name in (sign, "manifest.json", "detector.json", "results/example.csv", ".staged/example.csv"):
        (corpus / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (corpus / "out" / name).write_text(table if name.endswith(".csv") else "{}")
    write_call(corpus / "out" / "spliced", "utterance", SPEECH)
    findings = Findings()
    assert [recording.name for recording in read_corpus(corpus, findings).recordings] == ["call"]
    assert not findings.decisions


def test_a_users_folder_named_results_is_read(corpus):
    (corpus / "results").mkdir()
    (corpus / "manifest.json").write_text("{}")
    (corpus / "call.rttm").rename(corpus / "results" / "call.rttm")
    assert read_corpus(corpus, Findings()).format == "RTTM"
