import numpy as np
import pytest

from tests.support.corpora import write_call
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.resampling import at_model_rate, resampling_reach_ms

COUNTER = "python:tests.support.planted_encoders:Counter"


@pytest.mark.parametrize("rate", [4000, 8000, 11_025, 16_000, 44_100, 48_000])
@pytest.mark.parametrize("model_rate", [8000, 16_000, 24_000])
def test_no_sample_is_heard_earlier_than_the_stated_reach(rate, model_rate):
    audio = np.r_[np.zeros(rate), np.random.default_rng(0).uniform(-1, 1, rate)].astype(np.float32)
    first_heard = np.flatnonzero(np.abs(at_model_rate(audio, rate, model_rate)) > 1e-5)[0]
    reach = resampling_reach_ms([rate], model_rate)
    assert reach / 2 <= 1000 * (1 - first_heard / model_rate) <= reach


@pytest.mark.parametrize(("rate", "delay"), [(24_000, 0), (8000, 1)])
def test_an_encoder_gets_its_own_rate_and_waits_for_the_resampler(rate, delay, tmp_path):
    """It uses up the whole grace of 40 ms by itself."""
    corpus = write_call(tmp_path / "corpus", "call", [("ann", 0, 1, 4)], seconds=6, channels=1, rate=rate)
    cuts = pipelines.extract(corpus, tmp_path / "run", COUNTER, snap="off", encoder_options={"rate": 24_000})
    cache = Cache.open(tmp_path / "run")
    assert set(cache.read_layer("Counter", "0")[:, 0]) == {round(24 * (cuts["end"] - cuts["start"]).item())}
    assert set(cache.stream("Counter").delays["0"][1:-2]) == {delay}


@pytest.mark.parametrize("rate", [24, 22_050.5, "24k", None])
def test_a_rate_that_makes_no_sense_is_refused(rate, calls, tmp_path):
    with pytest.raises(UserError, match="sample_rate"):
        pipelines.extract(calls, tmp_path, COUNTER, snap="off", limit=1, encoder_options={"rate": rate})
