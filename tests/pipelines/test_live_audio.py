import json
import shutil

import numpy as np
import parselmouth
import pytest
import soundfile
import soxr
from pytest import approx

from turnprobe import pipelines
from turnprobe.extract import UserError
from turnprobe.extract.synthetic.calls import write_calls
from turnprobe.pipelines import LiveDetector

RATES = [8000, 11_025, 16_000, 22_050, 44_100, 48_000]
TIMEOUT = 0.3


@pytest.fixture(scope="module")
def timer(tmp_path_factory):
    """A run whose detector fires after a fixed silence, so that its ends show what the VAD heard."""
    run = tmp_path_factory.mktemp("timer")
    saved = {"system": "silence", "inputs": [], "policies": {"300": {"threshold": 1.0, "timeout": TIMEOUT}}}
    (run / "detector.json").write_text(json.dumps(saved))
    return run


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    """One side of a call at 8 kHz."""
    folder = tmp_path_factory.mktemp("live") / "calls"
    write_calls(folder, calls=1, turns=4)
    samples, rate = soundfile.read(folder / "call00.flac", dtype="float32")
    return soxr.resample(samples[:, 0], rate, 8000)


@pytest.fixture(scope="module")
def telephone(real_data):
    return soundfile.read(real_data / "calls/SNG0072.flac", frames=30 * 8000, dtype="float32")[0][:, 0]


@pytest.fixture(scope="module")
def pcm(synthetic):
    return (32768 * synthetic).round().clip(-32768, 32767).astype("<i2")


def speech_ends(ends):
    return [end.speech_end for end in ends]


def long_pauses(samples):
    """Run Silero itself over 8 kHz audio that was resampled whole, and return where its long pauses begin."""
    import torch

    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)
    whole = soxr.resample(samples, 8000, 16_000)
    model = silero_vad.load_silero_vad(onnx=True)
    speech = model.audio_forward(torch.from_numpy(whole[: len(whole) // 512 * 512]), 16_000)[0].numpy()
    found, turn_start = [], None
    for frame, probability in enumerate(speech[:-9]):
        if probability >= 0.5 and turn_start is None:
            turn_start = frame
        if probability < 0.35 and turn_start is not None and speech[frame : frame + 9].max() < 0.5:  # 288 ms
            if frame - turn_start > 3:  # 100 ms
                found.append(0.032 * frame)
            turn_start = None
    return found


@pytest.mark.slow
@pytest.mark.parametrize("recording", ["synthetic", "telephone"])
def test_the_ends_are_the_same_at_any_rate(timer, recording, request):
    samples = request.getfixturevalue(recording)
    expected = long_pauses(samples)
    assert len(expected) >= 2
    for rate in RATES:
        ends = LiveDetector(timer, rate).push(soxr.resample(samples, 8000, rate))
        assert speech_ends(ends) == approx(expected), rate
        assert [end.time for end in ends] == approx([start + TIMEOUT for start in expected])


@pytest.mark.slow
@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 48_000])
def test_an_end_comes_with_the_sample_at_its_time_however_the_audio_is_divided(timer, synthetic, rate):
    audio, detector = soxr.resample(synthetic, 8000, rate), LiveDetector(timer, rate)
    whole = detector.push(audio)
    detector.reset()
    edges = np.cumsum(np.random.default_rng(0).choice([0, 1, 31, 160, 511, 5000], 300))
    assert speech_ends(end for chunk in np.split(audio, edges) for end in detector.push(chunk)) == speech_ends(whole)

    detector.reset()
    firing = whole[1].time * rate
    before, after = int(firing) - 1, int(np.ceil(firing))
    assert speech_ends(detector.push(audio[:before])) == speech_ends(whole[:1])
    assert speech_ends(detector.push(audio[before:after])) == speech_ends(whole[1:2])


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview])
def test_pcm16_bytes_may_be_divided_within_a_sample(timer, pcm, wrap):
    data, detector = pcm.tobytes(), LiveDetector(timer, 8000)
    ends = [end for start in range(0, len(data), 333) for end in detector.push(wrap(data[start : start + 333]))]
    assert speech_ends(ends) == approx(long_pauses(pcm.astype(np.float32) / 32768))


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [np.asarray, lambda pcm: pcm.astype(">i2"), lambda pcm: memoryview(pcm / 32768)])
def test_an_array_is_read_by_its_type(timer, pcm, wrap):
    ends = LiveDetector(timer, 8000).push(wrap(pcm))
    assert speech_ends(ends) == approx(long_pauses(pcm.astype(np.float32) / 32768))


@pytest.mark.slow
def test_a_refused_chunk_changes_nothing(timer, pcm):
    data, detector = pcm.tobytes(), LiveDetector(timer, 8000)
    ends = detector.push(data[:8001])
    for chunk, message in [
        (pcm.astype(np.float32), "32768"),
        (pcm.astype(np.int32), "int32"),
        (pcm.astype(np.uint8), "uint8"),
        (np.full(800, np.nan), "NaN"),
        (np.zeros((800, 2)), "one channel"),
        (np.zeros(800), "half a sample"),
    ]:
        with pytest.raises(UserError, match=message):
            detector.push(chunk)
    ends += detector.push([]) + detector.push(data[8001:])
    assert speech_ends(ends) == approx(long_pauses(pcm.astype(np.float32) / 32768))


@pytest.mark.slow
def test_detect_names_a_file_of_floats_at_16_bit_scale(timer, pcm, tmp_path):
    soundfile.write(tmp_path / "loud.wav", pcm.astype(np.float32), 8000, subtype="FLOAT")
    with pytest.raises(UserError, match=r"loud\.wav.*32768"):
        pipelines.detect(timer, tmp_path / "loud.wav")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ends.csv", "ends.TextGrid"])
def test_detect_keeps_an_existing_file_unless_told_otherwise(timer, pcm, tmp_path, name):
    audio, output = tmp_path / "call.wav", tmp_path / name
    soundfile.write(audio, pcm, 8000)
    output.write_text("my notes")
    with pytest.raises(UserError, match="--overwrite"):
        pipelines.detect(timer, audio, output)
    assert output.read_text() == "my notes"

    table = pipelines.detect(timer, audio, output, overwrite=True)
    if name.endswith(".csv"):
        assert len(output.read_text().splitlines()) == 1 + len(table)
    else:
        assert parselmouth.praat.call(parselmouth.read(str(output)), "Get number of points", 1) == len(table)
    pipelines.detect(timer, audio, output)  # The same bytes lose nothing.


def test_detect_never_writes_over_its_audio(timer, tmp_path):
    soundfile.write(tmp_path / "call.wav", np.zeros(8000), 8000)
    audio = shutil.copy(tmp_path / "call.wav", tmp_path / "call.csv")
    (tmp_path / "link.wav").symlink_to(audio)
    for given in (audio, tmp_path / "link.wav"):
        with pytest.raises(UserError, match="is the audio"):
            pipelines.detect(timer, given, audio, overwrite=True)
    assert audio.read_bytes() == (tmp_path / "call.wav").read_bytes()
