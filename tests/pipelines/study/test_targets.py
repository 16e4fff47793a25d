"""`probe --predict`, on streams whose truth is known."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from pytest import approx
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from tests.support.corpora import import_arrays, planted_run
from tests.support.runs import refused
from tests.support.simulation import Turns
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import Cache, UserError
from turnprobe.extract.cache.writer import update_stream

RNG = np.random.default_rng(0)
SPEAKERS, LENGTH = np.arange(480) // 30, 6
MOODS, AROUSAL = RNG.choice(3, 480, p=[0.5, 0.3, 0.2]), RNG.normal(50, 10, 480)
QUICK = {"only": "curve", "detectors": "logistic", "add": "cue"}

pytestmark = pytest.mark.usefixtures("plain_report")


def frames_with(*signals, noise=1.0):
    """Each cut's frames average to its signals, with this much noise."""
    means = np.column_stack(signals) + RNG.normal(0, noise, (480, len(signals)))
    wobble = RNG.normal(0, 5, (480, LENGTH, len(signals)))
    return (means[:, None] + wobble - wobble.mean(axis=1, keepdims=True)).reshape(-1, len(signals))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """`cue` tells arousal, and for the even speakers mood. So does `words`. Only layer 1 of `model` knows any of it."""
    cue = [(AROUSAL - 50) / 10, 2 * (MOODS == 1) * (SPEAKERS % 2 == 0), 2 * (MOODS == 2) * (SPEAKERS % 2 == 0)]
    idle = np.zeros(480)
    streams = {
        "cue": frames_with(*cue),
        "words": frames_with(*cue, noise=0.1),
        "model": {"0": frames_with(idle, idle), "1": frames_with(1.5 * (MOODS == 0), idle)},
        "twin": {"0": frames_with(idle, idle), "1": frames_with(idle, idle)},
    }
    turns = Turns(np.full(480, LENGTH), SPEAKERS, turn_ends=np.full(480, LENGTH - 1))
    run = planted_run(tmp_path_factory.mktemp("planted") / "run", turns, **streams)
    update_stream(Cache.open(run), "model", spec="some/model")
    update_stream(Cache.open(run), "twin", spec="random:some/model")
    cuts = Cache.open(run).cuts.assign(arousal=AROUSAL.astype(str), half=np.where(SPEAKERS % 2, "odd", "even"))
    cuts.assign(mood=MOODS.astype(str)).to_parquet(run / "cuts.parquet")
    pd.DataFrame({"cut": cuts["cut"], "label": np.array(["calm", "=glad", "sad"])[MOODS]}).to_csv(run / "mood.csv")
    return run


@pytest.fixture
def run(planted, tmp_path):
    return shutil.copytree(planted, tmp_path / "run")


def value(table, **wanted):
    return where(table, **wanted)["value"].item()


def test_a_number_gains_what_the_formula_says_and_its_predictions_give_its_r2(run):
    tables = pipelines.probe(run, predict="column:arousal", encoders="twin", layers=0, **QUICK)
    assert tables["verdicts"]["verdict"].item() == "helps"
    assert value(tables["curve"], metric="bits", quantity="gain") == approx(0.5, abs=0.1)  # It halves the variance.
    rows = where(pd.read_parquet(run / "targets/arousal/predictions.parquet"), input="joint")
    np.testing.assert_allclose(rows["label"], AROUSAL, rtol=1e-6)
    assert value(tables["curve"], metric="r2", quantity="joint") == approx(r2_score(rows["label"], rows["prediction"]))


def test_classes_are_scored_as_their_predictions_are_and_each_kind_of_comparison_finds_its_difference(run):
    tables = pipelines.probe(run, predict=run / "mood.csv", encoders="model,twin", by="half,mood", **QUICK)
    assert set(tables["groups"]["by"]) == {"half"} and tables["groups"]["value"].dtype == float  # One mood is no test.
    rows = where(pd.read_parquet(run / "targets/mood/predictions.parquet"), encoder="model", layer="1", input="joint")
    curve, labels = where(tables["curve"], encoder="model", layer="1"), rows["label"].astype(str)
    chances, weights = rows.filter(like="p_"), 1 / labels.map(labels.value_counts())
    assert value(curve, metric="bits", quantity="joint") == approx(
        log_loss(labels, chances, sample_weight=weights) / np.log(2), abs=1e-6
    )
    assert value(curve, metric="auc", quantity="joint") == approx(roc_auc_score(labels, chances, multi_class="ovr"))

    of_auc = where(tables["comparisons"], metric="auc", quantity="alone", first="model", second="twin")
    assert where(of_auc, kind="encoders", first_layer="1")["low"].item() > 0.1
    at_first, at_second = where(of_auc, kind="twin").itertuples()
    assert at_first.low < 0 < at_first.high and at_second.low > 0.1
    alone = where(tables["curve"], metric="auc", quantity="alone", layer="1")
    assert at_second.value == approx(value(alone, encoder="model") - value(alone, encoder="twin"))
    gains = {"metric": "bits", "quantity": "gain", "encoder": "model"}
    between = where(tables["comparisons"], kind="groups", first="even", second="odd", first_layer="1", **gains)
    even, odd = where(tables["groups"], layer="1", **gains)["value"]
    assert between["value"].item() == approx(even - odd) and between["low"].item() > 0.1

    options = {"predict": run / "mood.csv", "encoders": "model", "layers": 1, **QUICK}
    given = pipelines.probe(run, given="words", out=run / "given", **options)
    lost = where(given["comparisons"], kind="given", first="model given words", second="model", **gains)
    assert (
        lost["value"].item() == approx(value(given["curve"], **gains) - value(curve, **gains))
        and lost["high"].item() < 0
    )


def test_results_follow_their_labels_and_never_take_the_place_of_another_targets(run):
    options, folder = {"encoders": "twin", "layers": 0, **QUICK}, run / "targets/mood"
    pipelines.probe(run, predict=run / "mood.csv", **options)
    for other in ({"predict": "column:arousal"}, {"predict": run / "mood.csv", "kind": "classes"}):
        with refused(run, "holds results made with --"):
            pipelines.probe(run, out=folder, **other, **options)
    for wrong, message in (("column:age", "column:arousal, column:half"), ("mood", "no such file")):
        with refused(run, message):
            pipelines.probe(run, predict=wrong, **options)

    (run / "mood.csv").write_text((run / "mood.csv").read_text().replace("sad", "calm"))
    with refused(run, "changed its labels"):
        pipelines.report(folder)
    assert "false_alarms" in set(pipelines.probe(run, predict=run / "mood.csv", **options)["curve"]["metric"])
    import_arrays(run, "cue", np.zeros((480 * LENGTH, 1)), overwrite=True)
    assert not (folder / "report.html").exists() and not (folder / "results/curve.csv").exists()


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """A folder for each speaker. Each clip has a loud stretch, and a high or a low tone."""
    folder, marks, pitches = tmp_path_factory.mktemp("clips"), [], []
    for number in range(64):
        path, start = folder / f"s{number % 8}/{number // 8}.wav", RNG.integers(5, 19) / 25
        times, pitch = np.arange(16_000) / 16_000, RNG.choice([120, 240])
        path.parent.mkdir(exist_ok=True)
        soundfile.write(
            path,
            np.sin(2 * np.pi * pitch * times + number) * np.where(abs(times - start - 0.1) < 0.1, 0.5, 0.05),
            16_000,
        )
        marks.append((path, start - 0.16, start, "before"))
        pitches.append((path, pitch))
    pd.DataFrame(marks, columns=["recording", "start", "end", "label"]).to_csv(folder / "soon.csv", index=False)
    pd.DataFrame(pitches, columns=["audio", "label"]).to_csv(folder / "pitch.csv", index=False)
    return folder


@pytest.mark.slow
def test_from_a_folder_of_clips_to_a_report_and_an_audit_that_catches_reading_ahead(clips, tmp_path, turnprobe):
    run = tmp_path / "run"
    pipelines.extract(clips, run, "python:tests.support.planted_encoders:Peeker", task="utterances", layers="later")
    with pytest.raises(UserError, match="Say what to probe with --predict"):
        pipelines.probe(run)
    done = turnprobe("probe", run, "--predict", clips / "pitch.csv", "--add", "prosody/pitch", "--detector", "logistic")
    assert done.returncode == 0, done.stderr
    assert "only 2 distinct numbers" in done.stderr and "bits per cut" in done.stdout
    page = (run / "targets/pitch/report.html").read_text()
    assert "predicting pitch" in page and "turn" not in page.split("<h1>")[1].split("<img")[0].replace("turnprobe", "")

    options = {"predict": clips / "soon.csv", "only": "curve,audit", "detectors": "logistic", "encoders": "Peeker"}
    pipelines.audit(run)
    assert set(pipelines.probe(run, add="prosody/vad", **options)["curve"]["reading"]) == {"offline"}
    pipelines.audit(run)  # It now knows the target.
    checks = where(pipelines.probe(run, add="prosody/vad", **options)["audit"], encoder="Peeker")
    assert value(checks, check="sample_auc") > 0.99 > 0.95 > value(checks, check="causal_auc")
    assert json.loads((run / "targets/soon/manifest.json").read_text())["probe"]["audit"]["scored_frames"] > 200


def test_a_stream_that_only_names_the_speaker_has_no_corrected_gain(run):
    leaning = np.random.default_rng(1).normal(size=16)[SPEAKERS]
    import_arrays(run, "voice", np.repeat(leaning, LENGTH)[:, None])
    Cache.open(run).cuts.assign(rate=(AROUSAL / 10 + 2 * leaning).astype(str)).to_parquet(run / "cuts.parquet")
    tables = pipelines.probe(run, predict="column:rate", encoders="twin", layers=0, only="curve", add="voice")
    assert tables["verdicts"]["verdict"].item() != "helps"
    assert where(tables["curve"], metric="bits", quantity="gain")["low"].min() > 0
    assert where(tables["curve"], quantity="gain_corrected")["value"].abs().max() < 1e-4
