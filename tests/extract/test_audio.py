import av
import numpy as np
import pytest
import soundfile
import soxr

from tests.support.corpora import RATE
from turnprobe.extract.audio import Audio


def write_m4a(path, samples, rate):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", rate=rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples.T), format="fltp", layout="stereo")
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.mark.parametrize(
    ("suffix", "rate", "options"),
    [
        ("wav", 8000, {"subtype": "ULAW"}),
        ("wav", 22_050, {"subtype": "FLOAT"}),
        ("ogg", 16_000, {}),
        ("opus", 48_000, {"format": "OGG", "subtype": "OPUS"}),
        ("mp3", 44_100, {}),
        ("sph", 8000, {"format": "NIST", "subtype": "ULAW"}),
        ("m4a", 44_100, None),
    ],
)
def test_any_piece_of_any_audio_format_lies_where_it_should(calls, tmp_path, suffix, rate, options):
    samples = soxr.resample(soundfile.read(calls / "call00.flac", frames=25 * RATE, dtype="float32")[0], RATE, rate)
    path = tmp_path / f"call.{suffix}"
    write_m4a(path, samples, rate) if options is None else soundfile.write(path, samples, rate, **options)
    audio = Audio.open(path)
    assert (audio.rate, audio.channels, audio.duration) == (rate, 2, pytest.approx(25, abs=0.05))
    for start, end in ((17.2, 21), (0, 3), (11.04, 15), (22, 25)):
        found, expected = audio.read(start, end), samples[round(start * rate) : round(end * rate)]
        assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.97
        ends = [start + 0.04, end + 9, end, start]
        for prefix, prefix_end in zip(audio.read_prefixes(start, ends), ends, strict=True):
            np.testing.assert_array_equal(prefix, audio.read(start, prefix_end))
