"""Hugging Face parquet in the shapes of eot-bench and of Smart Turn, made of the synthetic calls' turns."""

import io

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from pytest import approx

from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import Cache, UserError
from turnprobe.extract.audio import Audio
from turnprobe.extract.frames import SAMPLE_RATE


def embedded(calls, cut, end):
    samples, file = Audio.open(calls / f"{cut.recording}.flac").read_cut(cut.start, end, cut.channel), io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, format="FLAC")
    return {"id": cut.cut, "language": "en", "audio": {"bytes": file.getvalue(), "path": None}}


def write_set(folder, rows):
    (folder / "data").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "data/train-00000-of-00001.parquet", row_group_size=16)
    return folder


def eot_bench_rows(calls, cache):
    for cut in cache.cuts.itertuples():
        pauses = cache.pauses.loc[cache.pauses["cut"] == cut.cut, ["start", "end"]].to_numpy().tolist()
        spans = [{"start": a - cut.start, "end": b - cut.start} for a, b in [*pauses, (cut.turn_end, cut.end)]]
        words = [{"word": "so", "start": 0.0, "end": 0.2}]
        yield embedded(calls, cut, cut.end) | {"silence_spans": spans, "words": words}


def test_the_last_silence_of_eot_bench_is_the_end(calls, extracted, tmp_path):
    rows = [*eot_bench_rows(calls, cache := Cache.open(extracted))][:6]
    cuts = pipelines.cuts(write_set(tmp_path / "set", rows)).set_index("recording").loc[cache.cuts["cut"][:6]]
    assert cuts["turn_end"].tolist() == approx((cache.cuts["turn_end"] - cache.cuts["start"])[:6].tolist(), abs=1e-3)
    assert (cuts["speaker"].tolist(), set(cuts["language"])) == (cuts.index.tolist(), {"en"})

    rows[2]["silence_spans"] = [{"start": 900.0, "end": 901.0}]
    with pytest.raises(UserError, match="row 3: silence_spans is empty, or lies outside"):
        pipelines.cuts(write_set(tmp_path / "bad", rows))


@pytest.mark.slow
def test_an_incomplete_clip_is_a_pause_with_no_turn_end(calls, extracted, tmp_path, monkeypatch):
    cache, run = Cache.open(extracted), tmp_path / "run"
    rows = [embedded(calls, cut, cut.end) | {"endpoint_bool": True} for cut in cache.cuts.itertuples()]
    pauses = cache.pauses.query("end - start > 0.4").drop_duplicates("cut").set_index("cut")
    for cut in cache.cuts[cache.cuts["cut"].isin(pauses.index)].itertuples():
        rows.append(embedded(calls, cut, pauses.at[cut.cut, "end"]) | {"id": f"x{cut.cut}", "endpoint_bool": False})
    cuts = pipelines.extract(write_set(tmp_path / "set", rows), run)
    incomplete = cuts[cuts["cut"].str.startswith("x")]
    assert len(incomplete) > 10
    assert cuts["turn_end"].isna().tolist() == cuts["cut"].str.startswith("x").tolist()
    assert Cache.open(run).pauses.groupby("cut")["end"].max()[incomplete["cut"]].tolist() == incomplete["end"].tolist()

    pipelines.audit(run)
    with monkeypatch.context() as patched:
        patched.setattr("turnprobe.pipelines.probing.write_report", lambda folder: None)  # `endpoint` draws it.
        pipelines.probe(run, only="curve,audit,baselines", detectors="logistic", collars=10)
    labels = pd.read_parquet(run / "predictions.parquet").groupby("cut")["label"].max()
    assert set(labels[incomplete["cut"]]) == {0}
    timer = where(pipelines.endpoint(run)["endpointing"], system="silence")
    assert timer["false_cutoffs"].max() > 0.9
    assert "names no speakers" in (run / "report.html").read_text()
