"""Describing speakers costs no encoder pass, and loses no stream."""

import shutil

import pandas as pd
import pytest

from tests.support.corpora import import_cue
from tests.support.runs import merge_speakers, refused, written_tables
from turnprobe import pipelines
from turnprobe.analysis.tables import csv_text, read_table
from turnprobe.extract import Cache
from turnprobe.extract.cache.writer import LayerWriter

pytestmark = pytest.mark.usefixtures("plain_report")

CURVE = {"only": "curve", "encoders": "fbank", "detectors": "logistic", "collars": 10, "add": "prosody/vad"}


@pytest.fixture
def run(audited_base, tmp_path):
    return shutil.copytree(audited_base, tmp_path / "run")


def write_metadata(run, **columns):
    """Each column is a function of the speaker's number."""
    speakers = sorted(set(Cache.open(run).cuts["speaker"]))
    table = {name: [value(number) for number in range(len(speakers))] for name, value in columns.items()}
    pd.DataFrame({"speaker": speakers} | table).to_csv(path := run.parent / "speakers.csv", index=False)
    return path


@pytest.mark.slow
def test_following_the_message_of_by_joins_a_table_and_keeps_every_stream(run, calls, tmp_path, monkeypatch):
    import_cue(run, "g", 1.0)
    with refused(run, "--by age is not a column.*add --metadata FILE"):
        pipelines.probe(run, **CURVE, by="age")
    monkeypatch.setattr(LayerWriter, "_write", lambda *_: pytest.fail("a stream was written"))
    table = write_metadata(run, age=lambda number: "+65" if number < 5 else "young")
    other = shutil.copytree(run, tmp_path / "other")
    groups = pipelines.probe(run, **CURVE, by="age", metadata=table)["groups"]
    assert groups[groups["by"] == "age"].groupby("group")["speakers"].max().to_dict() == {"+65": 5, "young": 7}
    page = (run / "report.html").read_text()
    assert (",'+65," in written_tables(run)["groups"], ",+65," in page, "'+65" in page) == (True, True, False)

    pipelines.extract(calls, other, metadata=table)
    pipelines.probe(other, **CURVE, by="age")
    assert written_tables(other) == written_tables(run)
    assert Cache.open(other).streams() == Cache.open(run).streams() == ["fbank", "prosody", "g"]

    # The folder keeps its table until it is given another.
    assert len(pipelines.probe(run, **CURVE)["groups"]) == len(groups)
    table = write_metadata(run, age=lambda number: "old" if number < 8 else "young")
    groups = pipelines.probe(run, **CURVE, by="age", metadata=table)["groups"]
    assert groups[groups["by"] == "age"].groupby("group")["speakers"].max().to_dict() == {"old": 8, "young": 4}


def test_a_person_in_probes_metadata_is_one_speaker(run, tmp_path):
    merged = shutil.copytree(run, tmp_path / "merged")
    merge_speakers(merged)
    first = min(Cache.open(run).cuts["speaker"])
    pipelines.probe(run, **CURVE, metadata=write_metadata(run, person=lambda number: first if number < 2 else ""))
    pipelines.probe(merged, **CURVE)
    assert written_tables(run) == written_tables(merged)
    assert pipelines.report(run).is_file()


def test_a_table_that_fits_nobody_is_refused(run, tmp_path):
    (tmp_path / "strangers.csv").write_text("speaker,age\nnobody,3\n")
    with refused(run, "fits no speaker"):
        pipelines.probe(run, metadata=tmp_path / "strangers.csv")


def test_no_heading_or_text_is_a_formula_and_each_is_read_back(tmp_path):
    texts = ["=1+1", "+65", "'+65", "'tis", "@a", "-", "plain"]
    assert csv_text(pd.DataFrame({"=1+1": ["=2"], "value": [-1.5]})) == "'=1+1,value\n'=2,-1.5\n"
    (tmp_path / "table.csv").write_text(csv_text(pd.DataFrame({"group": texts})))
    assert read_table(tmp_path / "table.csv")["group"].tolist() == texts
