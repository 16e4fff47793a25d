"""Streams whose truth is known, through `import` and `probe`."""

import shutil

import numpy as np
import pytest
from pytest import approx

from tests.support import plain_study
from tests.support.corpora import import_arrays, planted_run
from tests.support.simulation import WITHOUT_TIMING, drifting_noise, simulate
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract.frames import rng_for
from turnprobe.pipelines import probing
from turnprobe.probes.design import PROTOCOLS, Design

CORPUS = simulate(80, rng_for("planted"), cuts_each=6)


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr(probing, "write_report", lambda folder: None)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return planted_run(tmp_path_factory.mktemp("planted"), CORPUS.frames, layer=CORPUS.layer)


@pytest.fixture
def run(planted, tmp_path_factory):
    return shutil.copytree(planted, tmp_path_factory.mktemp("copy") / "run")


def verdict_on(run, name, values, **options):
    import_arrays(run, name, values)
    tables = pipelines.probe(run, only="curve", encoders="layer", collars=10, add=name, **options)
    return where(tables["verdicts"], added=name)["verdict"].item()


@pytest.mark.slow
@pytest.mark.parametrize(("kinds", "strength"), [("linear", 1.0), ("linear+counter", 0.45), ("linear+speaker", 1.0)])
def test_boundary_timing_helps(run, kinds, strength):
    assert verdict_on(run, kinds, CORPUS.added(kinds, rng_for(kinds), strength)) == "helps"


@pytest.mark.slow
@pytest.mark.parametrize("kinds", WITHOUT_TIMING)
def test_nothing_else_does(run, kinds):
    verdict = verdict_on(run, kinds, CORPUS.added(kinds, rng_for(kinds)))
    assert verdict == "shortcut" if "speaker" in kinds else verdict in ("redundant", "inconclusive")


@pytest.mark.slow
def test_a_counter_summed_with_a_speaker_cue_does_not(run):
    counter, cue = CORPUS.added("counter+speaker", rng_for(0)).T
    assert verdict_on(run, "summed", counter - 20 * cue) == "shortcut"


@pytest.mark.slow
def test_a_frame_counter_fools_the_papers_protocol(run, tmp_path):
    assert verdict_on(run, "fooling", CORPUS.added("counter", rng_for(0)), protocol="paper", out=tmp_path) == "helps"


@pytest.mark.slow
def test_timing_that_is_given_no_longer_helps(run, tmp_path):
    timing = CORPUS.added("linear", rng_for(0))
    import_arrays(run, "known", timing)
    assert verdict_on(run, "again", 3 * timing + 1, given="known", out=tmp_path) == "redundant"


@pytest.mark.slow
def test_timing_that_only_an_mlp_can_read_is_decided_by_it(run):
    # Each column is the same near the end as elsewhere. Only near the end do the two agree in sign.
    pair = rng_for(0).normal(size=(len(CORPUS.layer), 2))
    pair[:, 1] = np.where(np.abs(CORPUS.frames.past_end) <= 10, np.copysign(pair[:, 1], pair[:, 0]), pair[:, 1])
    import_arrays(run, "pair", pair)
    verdicts = pipelines.probe(run, only="curve", encoders="layer", collars=10, add="pair")["verdicts"]
    assert verdicts[["verdict", "detector"]].values.tolist() == [["helps", "mlp"]]


@pytest.mark.slow
def test_the_scan_and_every_selector_find_one_useful_feature_among_40_useless_ones(run):
    rng = rng_for("hidden")
    bank = drifting_noise(len(CORPUS.layer), 41, rng)
    bank[:, 17], bank[:, [3, 29]] = CORPUS.added("linear", rng, 0.8)[:, 0], CORPUS.added("counter+speaker", rng)
    import_arrays(run, "bank", bank)
    tables = pipelines.probe(run, only="features,selection", encoders="layer", add="bank", collars=10)
    scan = where(tables["features"], metric="bits", quantity="gain_corrected")
    assert scan[(scan["p_adjusted"] < 0.05) & (scan["value"] > 0.0015)]["feature"].tolist() == ["17"]
    assert (scan["p_adjusted"] >= scan["p"]).all()
    assert all("17" in set(chosen["feature"]) for _, chosen in tables["selection"].groupby("selector"))
    refit = where(tables["refit"], metric="bits", quantity="gain_corrected").set_index("selector")["value"]
    assert refit["consensus"] == approx(refit["all"], rel=0.3)


@pytest.mark.slow
def test_the_best_layer_and_the_shallowest_one_as_good(tmp_path):
    clear = np.hstack([CORPUS.layer, CORPUS.added("linear", rng_for(0), 2.0)])
    blurred = np.hstack([CORPUS.layer, CORPUS.added("linear", rng_for(0), 0.0)])
    layers = {"0": blurred, "2": clear, "10": clear}
    run = planted_run(tmp_path, CORPUS.frames, deep=layers, noise=CORPUS.added("noise", rng_for(1)))
    found = where(
        pipelines.probe(run, only="curve", collars=10, detectors="logistic", add="noise")["layers"], metric="bits"
    )
    assert found["layer"].tolist() == ["0", "2", "10"]
    assert found["low"].iloc[0] > 0.1
    assert found["behind_best"].tolist()[1:] == [0, 0]


def test_the_whole_curve_matches_a_plain_scikit_learn_script(tmp_path):
    corpus = simulate(16, rng_for("plain"))
    added = corpus.added("linear+counter+copy+speaker", rng_for(0))
    run = planted_run(tmp_path, corpus.frames, layer=corpus.layer, extra=added)
    curve = pipelines.probe(run, only="curve", detectors="logistic", collars=10, add="extra")["curve"]
    design = Design(corpus.frames.target, PROTOCOLS["strict"], seed=0)
    arrays = corpus.layer.astype(np.float64), added.astype(np.float64)
    by_split = [
        plain_study.PlainSplit(design, split, *arrays, 1e-10).family("logistic", "10") for split in design.splits
    ]
    for metric, sense, scores in zip(
        ("bits", "auc"), (-1, 1), plain_study.scores(design, "10", by_split).T, strict=True
    ):
        gains = sense * (scores - scores[0])
        expected = [*scores[:2], gains[1], gains[2:7].mean(), gains[7], gains[1] - gains[2:7].mean()]
        assert where(curve, metric=metric)["value"].tolist() == approx(expected, abs=1e-5)
