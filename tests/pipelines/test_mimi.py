"""A streaming encoder from end to end, on telephone audio. Its window is 20 frames, far shorter than a turn."""

import json

import numpy as np
import pytest
import soundfile
import soxr

from tests.support.models import save_random_model
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import Cache
from turnprobe.extract.encoders.mimi import Mimi
from turnprobe.extract.frames import frame_known_at
from turnprobe.extract.synthetic.calls import write_calls
from turnprobe.pipelines import LiveDetector, detection
from turnprobe.pipelines.encoding.specs import reload_encoder

pytestmark = pytest.mark.slow

RATE = 8000


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mimi")
    write_calls(folder / "corpus", calls=1, turns=4)
    samples, rate = soundfile.read(folder / "corpus/call00.flac")
    soundfile.write(folder / "corpus/call00.flac", soxr.resample(samples, rate, RATE), RATE)
    model = save_random_model("mimi", folder / "mimi")
    pipelines.extract(folder / "corpus", folder / "run", model, precision="float32", snap="off")
    return folder / "run"


@pytest.fixture(scope="module")
def call(run):
    return soundfile.read(run.parent / "corpus/call00.flac", dtype="float32")[0]


@pytest.fixture
def detector(run, tmp_path):
    """It reads two layers and prosody, and never fires before its time-out."""
    cache = Cache.open(run)
    inputs = [
        {"stream": name, "layer": layer, "streams_by_itself": True} | cache.stream(name).summary()
        for name, layer in (("mimi", "0"), ("mimi", "2"), ("prosody", "0"))
    ]
    saved = {"inputs": inputs, "policies": {"600": {"threshold": 0.5, "timeout": 1.0}}}
    (tmp_path / "detector.json").write_text(json.dumps(saved | dict.fromkeys(("mean", "coefficients", "intercept"))))
    return LiveDetector(tmp_path, RATE, device="cpu")


def test_the_audit_confirms_its_look_ahead_and_needs_no_second_pass(run):
    assert where(pipelines.audit(run), encoder="mimi")["value"].between(15, 20).all()
    assert Cache.open(run / "audit/prefixes").streams() == []
    assert not any(any(delays) for delays in Cache.open(run).stream("mimi").delays.values())


def test_cutting_later_audio_changes_no_earlier_streaming_frame(run, call, detector):
    cache = Cache.open(run)
    cut = next(cache.cuts.itertuples())
    audio = call[round(cut.start * RATE) :, cut.channel]
    for frame in (0, 1, 19, 20, 57):
        found = detector._reader.read_causally(audio[: (frame + 2) * RATE // 25], RATE, frame)
        np.testing.assert_allclose(found[32:64], cache.read("mimi", "2", cut.cut)[frame], rtol=2e-3, atol=1e-3)


def test_live_states_in_chunks_are_those_of_one_pass_and_no_audio_is_encoded_twice(run, call, detector, monkeypatch):
    asked, passes, resume = [], [], Mimi.resume
    monkeypatch.setattr(detection, "final_probability", lambda states, query, *_: asked.append((query, states)) or 0.0)
    monkeypatch.setattr(Mimi, "resume", lambda *given: passes.append(len(given[1]) / 24_000) or resume(*given))
    monkeypatch.setattr(Mimi, "states", None)
    # Both sides in one channel make turns that outlast the audio that a detector keeps.
    audio = np.tile(call.sum(axis=1), 2)
    audio = np.r_[np.zeros(RATE), audio[np.abs(audio) > 1e-3][: 16 * RATE], np.zeros(2 * RATE), call[:, 0]]
    for chunk in np.split(audio, np.cumsum(np.random.default_rng(0).integers(0, 900, 2000))):
        detector.push(chunk)
    monkeypatch.undo()
    assert max(query.pause_start - query.turn_start for query, _ in asked) > 14
    assert max(passes) <= 0.4
    assert sum(passes) < len(audio) / RATE

    encoder = reload_encoder(Cache.open(run).stream("mimi"))
    for query, states in asked[::3]:
        start = max(query.turn_start - detection.ONSET_PADDING, 0)
        whole = encoder.reference(soxr.resample(audio[round(start * RATE) :], RATE, 24_000).astype(np.float32))
        expected = [whole[layer][frame_known_at(query.time - start)] for layer in ("0", "2")]
        np.testing.assert_allclose(states[:64], np.concatenate(expected), rtol=2e-3, atol=2e-3)
