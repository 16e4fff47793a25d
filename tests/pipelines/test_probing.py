"""The whole study of the synthetic calls: its files, and what a second command does to them."""

import html.parser
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import log_loss, roc_auc_score

from tests.support.corpora import import_arrays
from turnprobe import pipelines
from turnprobe.analysis.tables import read_table, where
from turnprobe.extract import Cache, UserError
from turnprobe.pipelines import probing
from turnprobe.pipelines.compute.jobs import Scheduler

pytestmark = pytest.mark.slow

HOSTILE = "<script>document.title='ran'</script>$\\x$"
QUICK = {"only": "curve", "encoders": "fbank", "detectors": "logistic", "collars": 10}
COLUMNS = {
    "curve": "encoder layer added reading detector collar metric quantity value low high",
    "verdicts": "encoder layer added reading detector verdict",
    "layers": "encoder layer reading metric behind_best low high",
    "baselines": "baseline detector metric value low high",
    "reconstruction": "encoder layer regressor window feature r2 low high",
    "features": "encoder layer reading detector collar feature metric quantity value low high p p_adjusted",
    "similarity": "stream_a layer_a stream_b layer_b measure value",
}


@pytest.fixture(scope="module")
def studied(calls, tiny_encoder, tmp_path_factory, turnprobe):
    folder = tmp_path_factory.mktemp("studied")
    for rttm in shutil.copytree(calls, folder / "calls").glob("*.rttm"):
        rttm.write_text(rttm.read_text().replace("caller", HOSTILE).replace("agent", "<script>"))
    pipelines.extract(folder / "calls", folder / "run", tiny_encoder, layers="0,2", speaker_scope="recording")
    shutil.rmtree(folder / "calls")
    done = turnprobe("probe", folder / "run")
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    assert re.search(r"fbank +0 +0\.\d+ .* helps\n", done.stdout)
    assert done.stdout.splitlines()[-1] == f"Report: {folder / 'run/report.html'}"
    return folder / "run"


@pytest.fixture
def run(studied, tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "write_report", lambda folder: None)
    return shutil.copytree(studied, tmp_path / "run")


def table(folder, name):
    return read_table(folder / f"results/{name}.csv")


def test_every_table_has_its_columns_and_no_label_reads_as_missing(studied):
    for name, columns in COLUMNS.items():
        written = pd.read_csv(studied / f"results/{name}.csv")
        assert written[[column for column in columns.split() if column not in ("p", "p_adjusted")]].notna().all().all()
        assert set(columns.split()) <= set(written.columns)
    curve = table(studied, "curve")
    assert curve.groupby("detector")["collar"].unique().map(set).to_dict() == {
        "logistic": {"5", "10", "15", "after"},
        "mlp": {"10"},
    }
    assert (curve["low"] <= curve["high"]).all()
    assert table(studied, "features").groupby(["encoder", "layer", "collar"])["feature"].nunique().to_dict() == {
        ("tiny", "2", "10"): 41,
        ("tiny", "2", "after"): 41,
    }


def test_alone_and_joint_can_be_recomputed_from_the_predictions(studied):
    predictions, curve = pd.read_parquet(studied / "predictions.parquet"), where(table(studied, "curve"), collar="10")
    groups = predictions.groupby(["encoder", "layer", "detector", "input"])
    assert len(groups) == 12
    for (encoder, layer, detector, name), frames in groups:
        labels = frames["label"].to_numpy()
        expected = [
            log_loss(labels, frames["probability"], sample_weight=1 / np.bincount(labels)[labels]) / np.log(2),
            roc_auc_score(labels, frames["probability"]),
            frames["fires"][labels == 0].mean(),
        ]
        assert where(curve, encoder=encoder, layer=layer, detector=detector, quantity=name)["value"].tolist() == approx(
            expected, abs=1e-6
        )
        assert frames["fires"][labels == 1].mean() == approx(0.9, abs=0.1)

    framed = predictions.merge(Cache.open(studied).cuts, on="cut")
    past_end = framed["frame"] - ((framed["turn_end"] - framed["start"]) * 25 + 1e-6).astype(int)
    assert (framed["label"] == (past_end.abs() <= 10)).all()
    assert past_end[framed["label"] == 0].max() == -16


def test_baselines_reconstruction_and_similarity_give_what_must_be_true(studied):
    baselines = where(table(studied, "baselines"), detector="logistic").set_index(["baseline", "metric"])["value"]
    assert baselines["prosody", "auc"] > baselines["elapsed", "auc"] > 0.6
    assert baselines["vad", "pause_false_alarms"] > 0.9  # Silence alone cannot tell a pause from an end.
    scores = where(table(studied, "reconstruction"), encoder="fbank", regressor="ridge").set_index("feature")["r2"]
    assert scores["broadband_energy"] > 0.999
    assert scores["median"] == approx(scores[:41].median())
    alike = where(table(studied, "similarity"), stream_a="fbank", stream_b="prosody").set_index("measure")["value"]
    assert alike["pwcca"] > 0.2 > 0.1 > abs(alike["pwcca_floor"])


def test_a_copy_with_no_audio_no_torch_and_only_the_streams_asked_for_gives_the_same_numbers(
    studied, tmp_path, turnprobe
):
    copy = tmp_path / "elsewhere"
    shutil.copytree(studied / "cache.zarr", copy / "cache.zarr", ignore=shutil.ignore_patterns("fbank"))
    shutil.copy(studied / "cuts.parquet", copy)
    shutil.copy(studied / "pauses.parquet", copy)
    for name in ("torch", "transformers"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not here')")
    blocked = os.environ | {"PYTHONPATH": str(tmp_path)}
    probe = ("probe", copy, "--only", "curve", "--encoder", "tiny", "--layers", "2", "--collar", "10", "--jobs", "1")
    for command in (probe, ("info", copy), ("--help",)):
        done = turnprobe(*command, env=blocked)
        assert done.returncode == 0, done.stderr
    expected = where(table(studied, "curve"), encoder="tiny", layer="2", collar="10").reset_index(drop=True)
    pd.testing.assert_frame_equal(table(copy, "curve"), expected, atol=1e-9)


def test_a_repeat_fits_nothing_and_a_partial_run_leaves_other_rows_alone(run, monkeypatch):
    before = table(run, "curve")
    with monkeypatch.context() as patched:
        patched.setattr(Scheduler, "run", lambda *_: pytest.fail("work was done twice"))
        (run / "results/curve.csv").unlink()
        pipelines.probe(run)
    pipelines.probe(run, **QUICK, add="prosody/pitch,tiny:2")
    after = table(run, "curve")
    pd.testing.assert_frame_equal(where(after, added="prosody"), before)
    assert (
        set(after["added"])
        == set(pd.read_parquet(run / "predictions.parquet")["added"])
        == {"prosody", "prosody/pitch", "tiny:2"}
    )


@pytest.mark.parametrize("change", [{"seed": 1}, {"protocol": "paper"}, {"given": "prosody/vad"}])
def test_rows_under_other_settings_never_mix(run, tmp_path, change):
    before = table(run, "curve")
    with pytest.raises(UserError, match=f"--{next(iter(change))}.*--out.*--overwrite"):
        pipelines.probe(run, **QUICK, **change)
    apart = pipelines.probe(run, **QUICK, **change, out=tmp_path / "out")["curve"]
    pd.testing.assert_frame_equal(table(run, "curve"), before)
    assert apart["value"].iloc[0] != before["value"].iloc[0]
    pd.testing.assert_frame_equal(pipelines.probe(run, **QUICK, **change, overwrite=True)["curve"], apart)
    assert not (run / "results/features.csv").exists()


def test_results_of_a_replaced_stream_are_dropped(run):
    import_arrays(run, "tiny", np.random.default_rng(0).normal(size=(Cache.open(run).offsets[-1], 3)), overwrite=True)
    tables = pipelines.probe(run, **QUICK)
    assert set(tables["curve"]["encoder"]) == {"fbank"}
    assert "features" not in tables


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoders": "absent"}, "no stream 'absent', only fbank, prosody, tiny"),
        ({"layers": 1}, "no stream has a layer 1"),
        ({"add": "tiny:1"}, "no layer 1 of tiny"),
        ({"add": "prosody/melody"}, "no part 'melody'"),
        ({"only": "curves"}, "--only cannot be 'curves'"),
        ({"collars": "-3"}, "--collar cannot be"),
        ({"protocol": "loose"}, "--protocol cannot be"),
    ],
)
def test_mistakes_in_options(studied, options, message):
    with pytest.raises(UserError, match=message):
        pipelines.probe(studied, **options)


def test_a_small_corpus_extracts_and_probe_says_that_it_is_too_small(calls, tmp_path, turnprobe):
    pipelines.extract(calls, tmp_path, limit=20)
    done = turnprobe("probe", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("The corpus is too small: it has 20 cuts by 12 usable speakers")


def test_the_report_is_one_file_with_every_figure_also_saved(studied):
    page = (studied / "report.html").read_text(encoding="utf-8")
    figures = sorted(path.stem for path in (studied / "figures").glob("*.png"))
    assert figures == sorted(path.stem for path in (studied / "figures").glob("*.pdf"))
    assert page.count('src="data:image/png') == page.count("src=") == page.count("<figcaption>") == len(figures) == 8
    assert "This corpus is synthetic" in page
    assert page.index("Prosody helps on raw log-mel input") < page.index("<figure>")
    assert json.loads((studied / "manifest.json").read_text())["probe"]["reported_speakers"] == 12


def test_report_needs_only_the_results(studied, tmp_path, turnprobe):
    copy = shutil.copytree(
        studied, tmp_path / "copy", ignore=shutil.ignore_patterns("cache.zarr", "parts", "report.html")
    )
    assert turnprobe("report", copy).returncode == 0
    assert (copy / "report.html").read_bytes() == (studied / "report.html").read_bytes()


def test_in_a_browser_a_speakers_name_stays_text(studied, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    # Without the page's own policy against scripts, so that it is the escaping that is tested.
    page = re.sub(
        r'<meta http-equiv="Content-Security-Policy"[^>]*>', "", (studied / "report.html").read_text(encoding="utf-8")
    )
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *(f"--{flag}" for flag in flags.split()), *as_root, f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout

    tags, texts = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(dom)
    assert (tags.count("img"), tags.count("script")) == (8, 0)
    assert ":<script>" in "".join(texts)
    assert "<title>turnprobe" in dom


def test_files_that_are_not_ours_are_left_alone(run, calls, tmp_path):
    for name in ("results/mine.csv", "figures/mine.png"):
        (run / name).write_text("mine")
    pipelines.probe(run, **QUICK, seed=1, overwrite=True)
    assert [path.name for path in (run / "figures").iterdir()] == ["mine.png"]
    assert (run / "results/mine.csv").read_text() == "mine"

    (tmp_path / "manifest.json").write_text("mine")
    for command in (lambda: pipelines.probe(run, **QUICK, out=tmp_path), lambda: pipelines.extract(calls, tmp_path)):
        with pytest.raises(UserError, match=r"manifest\.json exists"):
            command()
    assert (tmp_path / "manifest.json").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "figures"),
    [
        ({"only": "curve", "collars": "after", "encoders": "tiny", "layers": 2}, 2),
        ({"only": "curve", "detectors": "mlp", "encoders": "fbank", "protocol": "paper"}, 3),
        ({"only": "features", "detectors": "mlp", "add": "prosody/vad", "collars": 10}, 1),
        ({"only": "baselines,selection", "detectors": "logistic", "add": "prosody/energy"}, 0),
        ({"only": "reconstruction,similarity", "encoders": "fbank"}, 4),
    ],
)
def test_any_part_of_the_study_can_be_reported_by_itself(studied, tmp_path, options, figures):
    pipelines.probe(studied, out=tmp_path, **options)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<figure>") == figures
