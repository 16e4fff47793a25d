import json
import shutil

import numpy as np
import pandas as pd
import parselmouth
import pytest
import soundfile
import soxr
import torch
from pytest import approx

from tests.support.runs import heard_live
from turnprobe import pipelines
from turnprobe.analysis.tables import read_table, where
from turnprobe.extract import Cache, UserError
from turnprobe.extract.encoders.live import LiveLayer, LiveReader
from turnprobe.extract.synthetic.calls import write_calls
from turnprobe.pipelines import LiveDetector
from turnprobe.pipelines.encoding.specs import reload_encoder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_encoder, turnprobe):
    folder = tmp_path_factory.mktemp("endpointed")
    write_calls(folder / "corpus", calls=8, turns=12, seed=1)
    pipelines.extract(folder / "corpus", folder, tiny_encoder, layers=1)
    pipelines.audit(folder)
    pipelines.probe(folder, only="curve,audit,features", detectors="logistic", collars=10)
    done = turnprobe("endpoint", folder)
    assert done.returncode == 0, done.stderr
    assert "cut-offs at 300 ms" in done.stdout
    return folder


def test_the_silence_curve_follows_from_the_pause_lengths(run):
    cache = Cache.open(run)
    timer = where(read_table(run / "results/endpointing.csv"), system="silence")
    timeout = min(np.quantile(cache.cuts["end"] - cache.cuts["turn_end"], 0.25, method="lower"), 1.3)
    turns = cache.cuts[cache.cuts["end"] - cache.cuts["turn_end"] >= timeout - 1e-6]
    pauses = cache.pauses[cache.pauses["cut"].isin(turns["cut"])]
    lengths = (1000 * (pauses["end"] - pauses["start"])).round()
    assert timer["latency_ms"].tolist() == approx(list(range(100, 1301, 50)))
    assert timer["false_cutoffs"].tolist() == approx(
        [(lengths[lengths >= 100] > ms).mean() for ms in timer["latency_ms"]]
    )
    assert (read_table(run / "results/pause_lengths.csv")["length_ms"] == np.inf).sum() == len(turns)


def test_prosody_beats_the_timer_where_turn_ends_are_marked_by_it(run):
    table = where(read_table(run / "results/endpointing.csv"), budget_ms=400).set_index("system")
    assert list(table.index) == ["silence", "prosody", "fbank", "fbank+prosody", "tiny", "tiny+prosody"]
    assert table.at["prosody", "high"] < table.at["silence", "low"]
    assert "prosody" in json.loads((run / "detector.json").read_text())["system"]


def test_the_report_leads_with_the_streaming_reading(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    landmarks = [
        "For a live system",
        "tiny reads the whole cut",
        "A timer of 300 ms",
        "The offline reading",
        "streaming verdict",
    ]
    assert sorted(landmarks, key=page.index) == landmarks
    assert {"audit", "readings", "endpointing", "curve_streaming", "features_streaming"} <= {
        p.stem for p in run.glob("figures/*")
    }
    assert set(pd.read_parquet(run / "predictions.parquet")["reading"]) == {"offline", "streaming"}


@pytest.mark.parametrize("stream", ["tiny", "prosody"])
def test_a_live_detector_sees_what_the_scored_one_saw(run, stream):
    cache, layer = Cache.open(run), Cache.open(run).layers(stream)[0]
    read = LiveReader([LiveLayer(cache.stream(stream), layer)], reload_encoder, torch.device("cpu")).read_causally
    for prefix in Cache.open(run / "audit/prefixes").cuts[::300].itertuples():
        audio = soundfile.read(run / f"corpus/{prefix.recording}.flac", dtype="float32")[0][:, prefix.channel]
        frame = int(prefix.cut.split("@")[1])
        scored = heard_live(run, stream, layer, np.array([prefix.row]))[0]
        live = read(audio[round(prefix.start * 16_000) : round(prefix.end * 16_000)], 16_000, frame)
        np.testing.assert_allclose(live, scored, atol=0.1 if stream == "tiny" else 0)


@pytest.fixture(scope="module")
def new_call(calls):
    return soundfile.read(calls / "call02.flac", dtype="float32")[0][:, 0]


@pytest.mark.parametrize("rate", [16_000, 8000, 44_100])
def test_chunks_of_any_size_and_any_later_audio_change_nothing(run, new_call, rate):
    audio, detector = soxr.resample(new_call, 16_000, rate), LiveDetector(run, rate)
    whole = detector.push(audio)
    assert len(whole) >= 4
    edges = np.cumsum(np.random.default_rng(0).choice([0, 1, 160, 511, 5000, 70_000], 60))
    detector.reset()
    assert [end for chunk in np.split(audio, edges) for end in detector.push(chunk)] == whole

    changed = audio.copy()
    changed[int(np.ceil(whole[2].time * rate)) :] = 0.5
    detector.reset()
    assert detector.push(changed)[:3] == whole[:3]


def test_detect_finds_the_turn_ends_of_a_new_call(run, calls, tmp_path, turnprobe):
    alone = tmp_path / "alone"
    alone.mkdir()
    shutil.copy(run / "detector.json", alone)
    done = turnprobe("detect", alone, calls / "call02.flac", "-o", tmp_path / "ends.csv")
    assert done.returncode == 0, done.stderr
    found, truth = pd.read_csv(tmp_path / "ends.csv"), where(pipelines.cuts(calls, snap="off"), recording="call02")
    for turn in truth.itertuples():
        assert (where(found, channel=turn.channel)["time"] - turn.turn_end).between(0, 1.5).any()
    assert len(found) <= len(truth) + 8  # Backchannels end too.

    pipelines.detect(run, calls / "call02.flac", tmp_path / "ends.TextGrid", channel=1)
    points = parselmouth.praat.call(parselmouth.read(str(tmp_path / "ends.TextGrid")), "Get number of points", 1)
    assert points == len(where(found, channel=1))


def test_mistakes(run, extracted):
    with pytest.raises(UserError, match="turnprobe endpoint"):
        LiveDetector(extracted)
    with pytest.raises(UserError, match="32768"):
        LiveDetector(run).push(np.full(100, 1000.0))
