"""The whole study on the smallest corpus that it accepts, and on streams that hold nothing."""

import shutil

import numpy as np
import pytest

from tests.support.corpora import planted_run
from tests.support.simulation import simulate
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import UserError
from turnprobe.extract.frames import rng_for
from turnprobe.extract.synthetic.calls import write_calls

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.mark.slow
def test_eight_speakers_with_constant_and_perfect_streams(tmp_path):
    corpus = simulate(8, rng_for("edges"), cuts_each=7)
    frames, zeros = corpus.frames, np.zeros((len(corpus.layer), 2), dtype=np.float32)
    perfect = (np.abs(frames.position - frames.turn_ends[frames.cut]) <= 10)[:, None] * np.float32(1e6)
    run = planted_run(tmp_path, frames, layer={"0": zeros + 5, "1": corpus.layer}, zeros=zeros, perfect=perfect)
    options = {"encoders": "layer", "layers": "0,1", "add": "zeros,perfect", "collars": 10}
    tables = pipelines.probe(run, only="curve,features,selection", **options)
    assert np.isfinite(tables["curve"][["value", "low", "high"]]).all(axis=None)
    assert where(tables["verdicts"], added="perfect")["verdict"].tolist() == ["helps"] * 2
    assert where(tables["verdicts"], added="zeros")["verdict"].tolist() == ["redundant"] * 2


@pytest.fixture(scope="module")
def smallest_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smallest")
    write_calls(folder / "corpus", calls=4, turns=14)
    pipelines.extract(folder / "corpus", folder / "run", "python:tests.support.planted_encoders:mute")
    return folder / "run"


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "collars"), [("strict", {"10", "15"}), ("paper", {"10", "15", "100"})])
def test_the_smallest_real_run_with_an_encoder_that_says_nothing(smallest_run, tmp_path, protocol, collars):
    shutil.copytree(smallest_run, tmp_path, dirs_exist_ok=True)
    pipelines.audit(tmp_path, cuts=20, frames=1 if protocol == "paper" else 4)
    tables = pipelines.probe(tmp_path, protocol=protocol, detectors="logistic", collars="10,15,100")
    # At a collar of 100 frames, only a turn of over 4.2 s has negatives. Here there are enough of those for the paper's
    # one split, and too few for all four of the strict protocol.
    assert set(where(tables["curve"], reading="offline")["collar"]) == collars
    assert np.isfinite(tables["curve"]["value"]).all()
    assert where(tables["reconstruction"], encoder="mute", feature="median", regressor="ridge")["r2"].abs().max() < 1e-3
    assert where(tables["similarity"], stream_a="mute")["value"].isna().all()


def test_a_corpus_too_small_to_probe_can_still_be_audited(calls, tmp_path):
    pipelines.extract(calls, tmp_path, "python:tests.support.planted_encoders:Peeker", limit=1)
    assert len(pipelines.audit(tmp_path)) == 3
    with pytest.raises(UserError, match="too small"):
        pipelines.endpoint(tmp_path)
