"""`--overwrite` redoes what it names, a refused command changes nothing, and a user's files stay."""

import shutil

import numpy as np
import pytest
import soundfile

from tests.support.asr_runs import import_cuts, noise, planted_asr_run
from tests.support.corpora import import_cue, write_call
from tests.support.models import change_one_weight
from tests.support.runs import assert_same_cache, refused, written_tables
from turnprobe import pipelines
from turnprobe.extract import Cache, digests
from turnprobe.extract.cache.writer import LayerWriter
from turnprobe.extract.encoders import specs
from turnprobe.pipelines.study import making
from turnprobe.recognizers.training import Training

pytestmark = pytest.mark.usefixtures("plain_report")

PLANTED = "python:tests.support.planted_encoders:"
CURVE = {"only": "curve", "encoders": "fbank", "detectors": "logistic", "collars": 10, "add": "prosody/vad"}
TURNS = [("ann", 0, 1, 12), ("bob", 1, 13, 25), ("ann", 0, 26, 37), ("bob", 1, 38, 50), ("ann", 0, 51, 58)]


@pytest.fixture
def run(audited_base, tmp_path):
    return shutil.copytree(audited_base, tmp_path / "run")


@pytest.fixture
def one_call(tmp_path):
    return write_call(tmp_path / "corpus", "call", TURNS, seconds=60)


def test_a_change_anywhere_in_a_model_is_seen_and_overwrite_encodes_it(one_call, tiny_encoder, tmp_path, monkeypatch):
    model, run = shutil.copytree(tiny_encoder, tmp_path / "tiny"), tmp_path / "run"
    monkeypatch.setattr(specs, "file_signature", lambda path: (0, 0))  # As in a large model, sampling misses it.
    options = {"snap": "off", "precision": "float32", "bases": ["fbank"]}
    pipelines.extract(one_call, run, model, **options)
    before = Cache.open(run).read_layer("tiny", 2)
    change_one_weight(model)
    with refused(run, "The stream tiny was extracted with encoder files of digest"):
        pipelines.extract(one_call, run, model, **options)
    with refused(run, "has changed since tiny was extracted"):
        pipelines.audit(run)
    for folder in (run, tmp_path / "fresh"):
        pipelines.extract(one_call, folder, model, **options, overwrite=True)
    assert_same_cache(run, tmp_path / "fresh")
    assert Cache.open(run).stream("tiny").id == Cache.open(tmp_path / "fresh").stream("tiny").id
    assert np.abs(before - Cache.open(run).read_layer("tiny", 2)).max() > 0.1


def test_blanked_audio_is_seen_and_overwrite_encodes_it(one_call, tmp_path):
    run, options, wav = tmp_path / "run", {"snap": "off", "bases": ["fbank"]}, one_call / "call.wav"
    pipelines.extract(one_call, run, **options)
    before, signature = Cache.open(run).read_layer("fbank", 0), digests.file_signature(wav)
    samples, rate = soundfile.read(wav, dtype="int16")
    samples[3 * rate : 11 * rate] = 0
    soundfile.write(wav, samples, rate)
    assert digests.file_signature(wav) == signature
    for command in (lambda: pipelines.extract(one_call, run, **options), lambda: pipelines.audit(run)):
        with refused(run, "changed since"):
            command()
    for folder in (run, tmp_path / "fresh"):
        pipelines.extract(one_call, folder, **options, overwrite=True)
    assert_same_cache(run, tmp_path / "fresh")
    assert np.abs(before - Cache.open(run).read_layer("fbank", 0)).max() > 5


def test_an_unchanged_file_is_digested_once(one_call, tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", -(10**9))
    read, digest = [], digests.file_digest
    monkeypatch.setattr(digests, "file_digest", lambda path: read.append(path.name) or digest(path))
    for _ in range(2):
        pipelines.extract(one_call, tmp_path / "run", snap="off", bases=["fbank"])
    assert read == ["call.wav"]


def test_an_edited_python_encoder_is_seen(one_call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "import numpy\ndef flat(samples): return numpy.ones((len(samples) // 320, 1))\nflat.frame_rate = 50\n"
    (tmp_path / "edited_encoder.py").write_text(source)
    pipelines.extract(one_call, "run", "python:edited_encoder:flat", snap="off", bases=[])
    (tmp_path / "edited_encoder.py").write_text(source.replace("ones", "zeros"))
    with refused(tmp_path / "run", "--overwrite"):
        pipelines.extract(one_call, "run", "python:edited_encoder:flat", snap="off", bases=[])


@pytest.mark.slow
def test_overwrite_redoes_what_it_names_and_keeps_all_else(extracted, calls, tiny_encoder, tmp_path, monkeypatch):
    run = shutil.copytree(extracted, tmp_path / "run")
    import_cue(run, "g", 1.0)
    pipelines.probe(run, **CURVE | {"encoders": None})
    tables, expected = written_tables(run), shutil.copytree(run, tmp_path / "expected")
    written, write = set(), LayerWriter._write
    monkeypatch.setattr(LayerWriter, "_write", lambda w, *given: written.add((w.stream, w.layer)) or write(w, *given))
    pipelines.extract(calls, run, tiny_encoder, layers=2, precision="float32", overwrite=True)
    assert written == {("fbank", "0"), ("prosody", "0"), ("_contours", "0"), ("tiny", "2")}
    assert_same_cache(run, expected)
    assert written_tables(run) == tables
    assert not list(run.glob(".staged*"))


def test_probe_with_overwrite_fits_again_and_keeps_other_rows(run, monkeypatch):
    pipelines.probe(run, **CURVE | {"only": "curve,similarity"})
    before, made, make = written_tables(run), [], making.make
    monkeypatch.setattr(making, "make", lambda *given: made.extend(given[-1]) or make(*given))
    pipelines.probe(run, **CURVE, overwrite=True)
    assert [key.kind for key in made] == ["curve", "groups"] * 2  # The calls have a recurring role.
    assert written_tables(run) == before


@pytest.mark.slow
def test_extract_and_audit_with_overwrite_and_a_mistake_change_nothing(run, calls, tmp_path, monkeypatch):
    pipelines.probe(run, **CURVE)
    for options, message in (
        ({"target": "nobody"}, "neither a speaker"),
        ({"encoders": f"{PLANTED}too_fast"}, "Return .frames, dimensions."),
        ({"encoders": f"{PLANTED}Peeker", "layers": "deep"}, "no layer deep"),
        ({"encoders": f"{PLANTED}short_only"}, "same layers and dimensions"),
    ):
        with refused(tmp_path, message):
            pipelines.extract(calls, run, limit=5, overwrite=True, **options)
    with refused(tmp_path, "same layers and dimensions"):
        pipelines.extract(calls, tmp_path / "new/run", f"{PLANTED}short_only", limit=5)
    for options, message in (({"device": "abacus"}, "abacus"), ({"corpus": tmp_path / "nowhere"}, "is gone")):
        with refused(tmp_path, message):
            pipelines.audit(run, cuts=9, overwrite=True, **options)
    monkeypatch.setattr(shutil, "disk_usage", lambda path, usage=shutil.disk_usage: usage(path)._replace(free=9))
    for folder in (run, tmp_path / "new/run"):
        with refused(tmp_path, "The cache needs"):
            pipelines.extract(calls, folder, limit=5, overwrite=True)


@pytest.mark.slow
def test_film_with_overwrite_keeps_its_models_until_it_has_new_ones(tmp_path, monkeypatch):
    run = planted_asr_run(tmp_path / "run", speakers=8, each=2)
    for seed, name in enumerate(("backbone", "side")):
        import_cuts(run, name, noise(run, seed))
    options = {"encoder": "backbone", "seeds": 1, "preset": "small", "epochs": 1}
    pipelines.film(run, add="side", **options)
    (run / "models/film/notes.txt").write_text("mine")
    for mistake, message in (({"prosody_from": tmp_path / "nowhere"}, "is not a run"), ({}, "no stream '_lessons'")):
        with refused(run, message):
            pipelines.film(run, **options | {"epochs": 2}, **mistake, overwrite=True)

    weights = run / "models/film/learned-seed0/model.safetensors"
    before = weights.read_bytes()
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Training, "run", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        pipelines.film(run, add="side", **options | {"epochs": 2}, overwrite=True)
    assert weights.read_bytes() == before
    pipelines.film(run, add="side", **options | {"epochs": 2}, overwrite=True)
    assert set(pipelines.film(run, add="side", **options | {"epochs": 2})["trainings"]["epochs"]) == {2}
    assert (run / "models/film/notes.txt").read_text() == "mine"

    import_cuts(run, "side", noise(run, 9), overwrite=True)
    with refused(run, "no results"):
        pipelines.report(run)
    assert weights.is_file()


@pytest.mark.slow
def test_probe_never_writes_into_another_run_or_over_its_results(run, audited_base, tmp_path):
    other = shutil.copytree(audited_base, tmp_path / "other")
    for folder, strength in ((run, 1.0), (other, 2.0)):
        import_cue(folder, "g", strength)
    for out in (None, tmp_path / "out"):
        pipelines.probe(other, **CURVE | {"encoders": "g"}, out=out)
    for command in (pipelines.probe, pipelines.endpoint):
        for overwrite in (False, True):
            with refused(tmp_path, "is another run"):
                command(run, out=other, overwrite=overwrite)
        with refused(tmp_path, "results of another run.*--overwrite"):
            command(run, out=tmp_path / "out")
    assert "endpointing" in pipelines.endpoint(run, out=tmp_path / "out", overwrite=True)
    assert not (tmp_path / "out/results/curve.csv").exists()


@pytest.mark.slow
def test_a_users_files_in_a_run_are_kept(run, calls):
    mine = [run / name for name in ("figures/curve.png", "audit/notes.txt", "parts/notes.txt", "corpus.md")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    pipelines.probe(run, **CURVE)
    pipelines.probe(run, **CURVE, seed=1, overwrite=True)
    pipelines.audit(run, cuts=20, overwrite=True)
    pipelines.extract(calls, run, limit=5, overwrite=True)
    assert [path.read_text() for path in mine] == ["mine"] * 4
    assert written_tables(run) == {}
    assert [path.name for path in (run / "audit").iterdir()] == ["notes.txt"]


def test_a_table_that_a_user_has_changed_is_not_written_over(run):
    pipelines.probe(run, **CURVE)
    (run / "results/curve.csv").write_text("mine")
    for command in (pipelines.probe, pipelines.endpoint, pipelines.report):
        with refused(run, "curve.csv exists, and is not as turnprobe wrote it"):
            command(run)
    (run / "results/curve.csv").unlink()
    with refused(run, "curve.csv is missing"):
        pipelines.report(run)
    assert "curve" in pipelines.probe(run, **CURVE)
