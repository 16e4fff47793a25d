"""No command shows, serves or mixes in a result whose inputs have changed. The answer is always a fresh folder's."""

import json
import shutil

import pandas as pd
import pytest

from tests.support.corpora import import_cue
from tests.support.runs import merge_speakers, refused, written_tables
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import UserError
from turnprobe.pipelines.run.sources import FBANK, PROSODY
from turnprobe.pipelines.study import making
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.study import Study

pytestmark = pytest.mark.usefixtures("plain_report")

PEEKER = "peeker=python:tests.support.planted_encoders:Peeker"
CURVE = {"only": "curve", "detectors": "logistic", "collars": 10, "add": "prosody/vad"}


@pytest.fixture
def run(audited_base, tmp_path):
    return shutil.copytree(audited_base, tmp_path / "run")


@pytest.fixture
def fresh(audited_base, tmp_path):
    return shutil.copytree(audited_base, tmp_path / "fresh")


def test_replacing_what_is_given_changes_the_audits_checks(run, fresh):
    import_cue(run, "g", 4.0)
    before = pipelines.probe(run, only="audit", given="g", encoders="fbank")["audit"]
    for folder in (run, fresh):
        import_cue(folder, "g", 0.0, overwrite=True)
        after = pipelines.probe(folder, only="audit", given="g", encoders="fbank")["audit"]
    assert written_tables(run) == written_tables(fresh)
    causal = [where(table, encoder="fbank", check="causal_auc")["value"].item() for table in (before, after)]
    assert causal[0] > causal[1] + 0.02


@pytest.mark.slow
def test_the_clocks_row_does_not_depend_on_when_an_encoder_was_added(run, fresh, calls):
    before = pipelines.probe(run, only="audit")["audit"]
    for folder in (run, fresh):
        pipelines.extract(calls, folder, PEEKER)
        pipelines.audit(folder)
    pipelines.probe(run, only="audit", encoders="fbank")
    after = [pipelines.probe(folder, only="audit")["audit"] for folder in (run, fresh)]
    pd.testing.assert_frame_equal(*after)
    assert len({where(table, encoder="elapsed", check="causal_auc")["value"].item() for table in (before, *after)}) == 2


@pytest.mark.parametrize("out", [".", "../out"])
@pytest.mark.slow
def test_edited_speakers_give_new_numbers(run, fresh, out):
    options = CURVE | {"only": "curve,audit"}
    pipelines.probe(run, **options, out=run / out)
    before = written_tables(run / out)
    for folder in (run, fresh):
        merge_speakers(folder, 3)
    with refused(run.parent, "changed its cuts"):
        pipelines.report(run / out)
    pipelines.probe(run, **options, out=run / out)
    pipelines.probe(fresh, **options)
    assert written_tables(run / out) == written_tables(fresh)
    assert all(before[name] != written_tables(fresh)[name] for name in ("curve", "audit"))
    assert json.loads((run / out / "manifest.json").read_text())["probe"]["reported_speakers"] == 10


@pytest.mark.slow
def test_an_import_takes_back_the_results_of_the_stream_that_it_replaces(run, fresh, tmp_path):
    import_cue(run, "g", 4.0)
    for out in (None, tmp_path / "out"):
        pipelines.probe(run, **CURVE, out=out)
    import_cue(run, "g", 4.0, overwrite=True)
    assert "\ng," in (run / "report.html").read_text(), "the same frames leave their results alone"

    import_cue(run, "g", 0.0, overwrite=True)
    pipelines.probe(fresh, **CURVE)
    assert written_tables(run) == written_tables(fresh)
    assert (run / "report.html").read_text() == pipelines.report(run).read_text() == (fresh / "report.html").read_text()
    with refused(tmp_path, "changed its stream g. Run `turnprobe probe` again"):
        pipelines.report(tmp_path / "out")


def test_a_stream_replaced_while_probe_runs_is_not_published(run, monkeypatch):
    import_cue(run, "g", 4.0)
    make = making.make
    monkeypatch.setattr(making, "make", lambda *given: make(*given) or import_cue(run, "g", 0.0, overwrite=True))
    with pytest.raises(UserError, match="changed its stream g while"):
        pipelines.probe(run, **CURVE, encoders="g")
    assert written_tables(run) == {}


@pytest.mark.slow
def test_detect_refuses_a_detector_whose_encoder_was_replaced(run, calls, tmp_path):
    pipelines.extract(calls, run, PEEKER)
    pipelines.audit(run)
    for out in (None, tmp_path / "out"):
        pipelines.endpoint(run, out=out)
        assert len(pipelines.detect(out or run, calls / "call00.flac", channel=0))
    pipelines.extract(calls, run, PEEKER, encoder_options="ahead=3", overwrite=True)
    with refused(tmp_path, "no saved detector"):
        pipelines.detect(run, calls / "call00.flac")
    with refused(tmp_path, "changed its stream peeker. Run `turnprobe endpoint` again"):
        pipelines.detect(tmp_path / "out", calls / "call00.flac")


LOSSES = {
    "a table": lambda part: (part / "frames.parquet").unlink(),
    "half of a table": lambda part: (part / "curve.parquet").write_bytes((part / "curve.parquet").read_bytes()[:500]),
    "its key": lambda part: (part / "key.json").unlink(),
    "half of its key": lambda part: (part / "key.json").write_text('{"key": {"ki'),
    "its folder": shutil.rmtree,
    "the index": lambda part: (part.parent / "index.json").unlink(),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_result_is_made_again_whatever_is_asked_for(run, loss):
    pipelines.probe(run, **CURVE)
    before = written_tables(run)
    LOSSES[loss](min(run.glob("parts/curve-*")))
    pipelines.probe(run, only="similarity")
    assert before.items() < written_tables(run).items()


def test_similarity_does_not_depend_on_the_order_of_commands(run, fresh):
    import_cue(run, "g", 1.0)
    import_cue(fresh, "g", 1.0)
    pipelines.probe(run, only="similarity", encoders="g")
    for folder in (run, fresh):
        pipelines.probe(folder, only="similarity")
    assert written_tables(run) == written_tables(fresh)


def test_a_job_cannot_read_what_its_key_leaves_out(run):
    study = Study(run)
    declared = Declared(study, study.key("curve", {}, [FBANK]))
    assert declared.frames(FBANK).shape == (study.cache.offsets[-1], 80)
    assert declared.audit is None
    for read in (lambda: declared.frames(PROSODY), lambda: declared.pauses, lambda: declared.column("recording")):
        with pytest.raises(LookupError, match="does not declare"):
            read()


@pytest.mark.slow
def test_an_import_succeeds_on_a_run_with_a_damaged_audit_and_leaves_nothing_stale(run):
    import_cue(run, "g", 4.0)
    pipelines.probe(run, **CURVE)
    (run / "audit/sample.parquet").unlink()
    import_cue(run, "g", 0.0, overwrite=True)
    assert written_tables(run) == {}
    for command in (pipelines.probe, pipelines.endpoint):
        with refused(run, "Run `turnprobe audit` again"):
            command(run)


def test_endpoint_keeps_the_seed_of_results_that_were_all_taken_back(run):
    import_cue(run, "g", 4.0)
    pipelines.probe(run, **CURVE, encoders="g", seed=3)
    import_cue(run, "g", 0.0, overwrite=True)
    assert written_tables(run) == {}
    pipelines.endpoint(run)
    assert json.loads((run / "manifest.json").read_text())["probe"]["seed"] == 3
