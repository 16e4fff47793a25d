import pytest

from turnprobe.extract.corpus.kaldi_pipes import decoded_file
from turnprobe.extract.errors import RecordingError


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/kaldi/tools/sph2pipe -f wav -p -c 2 'my call.sph' |", ("my call.sph", 1)),
        ("flac -c -d -s a.flac |", ("a.flac", None)),
        ("flac -cds a.flac | sox -t wav - -r 16000 -t wav - remix 1 |", ("a.flac", 0)),
        ("sox a.wav -b 16 -t wav - rate -v 16k dither |", ("a.wav", None)),
        ("ffmpeg -v 8 -i a.m4a -f wav -acodec pcm_s16le -ar 16000 -af 'pan=mono|c0=c1' - |", ("a.m4a", 1)),
        ("sox a.wav -t wav - speed 0.9 |", "sox"),
        ("sox -r 16000 -b16 -c 1 --null -t wav - synth 9s sine 300-3300", "sox"),
        ("sph2pipe -t 1:2 a.sph |", "sph2pipe"),
        ("ffmpeg -ss 3 -i a.m4a -f wav - |", "ffmpeg"),
        ("flac -dc a.flac; touch b |", "flac"),
        ("flac -dc $(touch b) |", "flac"),
        ("flac -dc a.flac | wav-reverberate - - |", "wav-reverberate"),
        ("cat a.wav |", "cat"),
    ],
)
def test_commands_are_understood_or_refused_by_name(command, expected):
    if isinstance(expected, tuple):
        assert decoded_file(command, "line 1") == expected
    else:
        with pytest.raises(RecordingError, match=f"runs '{expected}'"):
            decoded_file(command, "line 1")
