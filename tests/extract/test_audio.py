import io
import pickle
import shlex
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr

from turnprobe.extract.audio import Audio
from turnprobe.extract.embedded_audio import EmbeddedAudio
from turnprobe.extract.errors import RecordingError

RATE, SECONDS = 8000, 12
LIST = b"LIST" + struct.pack("<I", 16) + b"INFOISFT\4\0\0\0rec\0"
ID3 = b"ID3\3\0\0\0\0\x08\0" + (b"\xff\xfb\x90\0" * 256)


@cache
def sound(rate=RATE, channels=2, seconds=SECONDS):
    """Noise, which matches itself at no other lag, with a quiet stretch to vary the bit rate."""
    noise = np.random.default_rng(0).normal(0, 0.1, (seconds * 3000, channels))
    noise[12_000:15_000] = 0
    return (np.round(soxr.resample(noise, 3000, rate) * 2**15) / 2**15).astype(np.float32)


@cache
def written(format="WAV", subtype=None, channels=2, seconds=SECONDS):
    soundfile.write(file := io.BytesIO(), sound(RATE, channels, seconds), RATE, subtype, format=format)
    return file.getvalue()


@cache
def encoded(format, codec, rate=RATE, channels=2, seconds=SECONDS, video=False, vbr=False, stamp=None, **options):
    layout = "stereo" if channels == 2 else "mono"
    with av.open(file := io.BytesIO(), "w", format=format, options=options) as container:
        pictures = container.add_stream("mpeg4", rate=2, width=16, height=16) if video else None
        stream = container.add_stream(codec, rate=rate, layout=layout)
        stream.codec_context.options = {"aac_coder": "fast", "compression_level": "0" if "opus" in codec else "7"}
        if vbr:
            stream.codec_context.options |= {"flags": "+qscale", "global_quality": "236"}
        for index in range(2 * seconds * video):
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            picture.pts = index
            container.mux(pictures.encode(picture))
        samples = np.ascontiguousarray(sound(rate, channels, seconds).T)
        frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout=layout)
        frame.rate, frame.pts = rate, 0
        for index, packet in enumerate([*stream.encode(frame), *stream.encode(None)]):
            if stamp:
                packet.pts = packet.dts = packet.pts + round(stamp(index) / packet.time_base)
            container.mux(packet)
    return file.getvalue()


def by_ffmpeg(content):
    """Decode from the start to the end, without seeking."""
    with av.open(io.BytesIO(content)) as container:
        return np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)]).T


def with_sizes(wav, size):
    at = wav.index(b"data") + 4
    return (
        wav[:4] + struct.pack("<I", min(size + at - 4, 2**32 - 1)) + wav[8:at] + struct.pack("<I", size) + wav[at + 4 :]
    )


def without_length(flac):
    return flac[:21] + bytes([flac[21] & 0xF0]) + bytes(20) + flac[42:]


def shortened(samples, coding="pcm"):
    """Write SPHERE with shorten's simplest predictor, 0."""

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + (format(value % 2**bits, f"0{bits}b") if bits else "")

    def number(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    bits = [number(value) for value in (5, 2, 256, 0, 0, 0)]  # 16-bit, two channels, the block, and no extras
    for block in np.round(samples * 2**15).astype(int).reshape(-1, 256, 2):
        for channel in block.T.tolist():
            bits += [rice(0, 2), rice(11, 3), *(rice(2 * x if x >= 0 else -2 * x - 1, 12) for x in channel)]
    stream = "".join([*bits, rice(4, 2)])
    stream += "0" * (-len(stream) % 32)
    name = f"{coding},embedded-shorten-v2.00"
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 2\nsample_count -i {len(samples)}\nsample_rate -i {RATE}\n"
        f"sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_coding -s{len(name)} {name}\nend_head\n"
    )
    return header.encode().ljust(1024) + b"ajkg\2" + int(stream, 2).to_bytes(len(stream) // 8)


@pytest.fixture
def opened(tmp_path):
    def open_content(content, name="call.wav"):
        (tmp_path / name).write_bytes(content)
        return Audio.open(tmp_path / name)

    return open_content


def assert_holds(audio, expected, error=0.0, padding=0.0):
    """`error` is relative to the audio's amplitude, and `padding` is in seconds."""
    audio = pickle.loads(pickle.dumps(audio))
    assert abs(audio.samples - len(expected)) <= padding * audio.rate
    for start, end in ((10.7, 11.9), (0, 1), (5.04, 7), (0, audio.duration), (audio.duration - 0.5, audio.duration)):
        found, wanted = audio.read(start, end), expected[round(start * audio.rate) : round(end * audio.rate)]
        assert np.linalg.norm(found[: len(wanted)] - wanted) <= error * np.linalg.norm(wanted)
    ends = [10.74, 99, 11, 10.7]
    for prefix, end in zip(audio.read_prefixes(10.7, ends), ends, strict=True):
        np.testing.assert_array_equal(prefix, audio.read(10.7, end))


@pytest.mark.parametrize(
    "kind",
    [
        *("WAV/ULAW", "WAV/FLOAT", "WAV/IMA_ADPCM", "WAV/GSM610", "WAV/G721_32", "WAV/NMS_ADPCM_16", "WAVEX/PCM_24"),
        *("RF64", "W64", "FLAC", "AIFF", "AU/ULAW", "NIST/ULAW", "OGG/VORBIS", "OGG/OPUS", "MP3"),
    ],
)
def test_what_libsndfile_writes_is_read_in_pieces_and_refused_when_cut_short(opened, kind):
    content = written(*kind.split("/"), channels=1)
    expected = soundfile.read(io.BytesIO(content), frames=99 * RATE, dtype="float32", always_2d=True)[0]
    assert_holds(opened(content), expected, error=0.01 if kind[:3] in ("OGG", "MP3") else 0)
    with pytest.raises(RecordingError, match=r"call\.wav .*stops before.*ffmpeg -i"):
        opened(content[: len(content) * 2 // 3])


def jitter(index):
    return index % 3 * 0.004


FRAGMENTED = {"movflags": "empty_moov", "frag_duration": "1000000"}
CONTAINERS = {
    "vbr mp3": ("mp3", "libmp3lame", {"vbr": True, "write_xing": "0"}),
    "cbr mp3": ("mp3", "libmp3lame", {"rate": 44_100, "write_xing": "0", "id3v2_version": "0"}),
    "mp3 in wav": ("wav", "libmp3lame", {}),
    "mp2": ("mp2", "mp2", {"rate": 32_000}),
    "webm": ("webm", "libopus", {"rate": 48_000}),
    "live webm": ("webm", "libopus", {"rate": 48_000, "live": "1", "stamp": jitter}),
    "mkv video": ("matroska", "aac", {"rate": 11_025, "video": True}),
    "m4a": ("ipod", "aac", {}),
    "mp4 video": ("mp4", "aac", {"video": True}),
    "mov video": ("mov", "aac", {"video": True}),
    "fragmented mp4": ("mp4", "aac", {"video": True, **FRAGMENTED}),
    "aac": ("adts", "aac", {"write_id3v2": "1"}),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_any_piece_lies_where_it_does_in_one_decoding_whatever_the_suffix(opened, kind):
    format, codec, options = CONTAINERS[kind]
    content = encoded(format, codec, **options)
    expected = by_ffmpeg(content) / (2**15 if codec == "mp2" else 1)
    assert len(expected) / options.get("rate", RATE) == pytest.approx(SECONDS, abs=0.25)
    assert_holds(opened(content), expected, error=0.05, padding=0.13 if format in ("ipod", "mp4", "mov") else 0)


def test_amr_is_read(opened):
    frames = np.random.default_rng(0).integers(0, 256, (50 * SECONDS, 32), np.uint8)
    frames[:, 0] = 0x3C
    content = b"#!AMR\n" + frames.tobytes()
    assert_holds(opened(content), by_ffmpeg(content), error=0.05)


def test_a_late_piece_of_an_mp3_is_what_libsndfile_gives_on_seeking_there(opened, capfd):
    audio = opened(ID3 + written("MP3", seconds=40))
    for start in (33, 16, 38):
        expected = soundfile.read(audio.path, start=start * RATE - RATE // 2, dtype="float32")[0][RATE // 2 :]
        np.testing.assert_array_equal(audio.read(start), expected)
    assert not capfd.readouterr().err


def test_joined_mp3s_are_read_past_the_first_header_and_the_tags(opened):
    part = encoded("mp3", "libmp3lame", 16_000, vbr=True)
    audio, expected = opened(ID3 + ID3 + part + b"TAG".ljust(128) + ID3 + part), by_ffmpeg(part)
    np.testing.assert_allclose(audio.read(0, SECONDS), expected, atol=1e-4)
    frames = -(-(len(expected) + 1105) // 576)  # LAME puts 1,105 samples first, and fills the last frame.
    np.testing.assert_allclose(audio.read(frames * 576 / 16_000 + 1)[:16_000], expected[16_000:32_000], atol=1e-4)
    assert audio.duration == pytest.approx(2 * SECONDS, abs=0.15)


@pytest.mark.parametrize("size", [0, 4000, 0x7FFFF000, 0xFFFFFFFF, 4 * RATE * SECONDS])
@pytest.mark.parametrize("trailer", [b"", LIST + b"id3 \3\0\0\0abc\0"], ids=["bare", "chunks"])
def test_a_wav_is_read_to_the_end_of_its_audio_whatever_its_sizes_say(opened, size, trailer):
    assert_holds(opened(with_sizes(written(), size) + trailer), sound())


@pytest.mark.parametrize("trailer", [ID3, b"TAG".ljust(128), bytes(100), b"abcd\2\0\0\0xy"], ids=range(4))
def test_tags_and_padding_after_a_wav_are_not_audio(opened, trailer):
    assert opened(written() + trailer).samples == RATE * SECONDS


def test_a_flac_of_unknown_length_is_read_exactly(opened):
    assert_holds(opened(without_length(written("FLAC"))), sound())


def test_shorten_is_read_exactly_if_linear_and_refused_with_its_command_if_ulaw(opened, tmp_path):
    samples = sound()[: 40 * 256]
    np.testing.assert_array_equal(opened(shortened(samples)).read(0.5, 1), samples[4000:8000])
    with pytest.raises(RecordingError, match=r"cut\.sph"):
        opened(shortened(samples)[:-9000], "cut.sph").read(0, 0.1)
    with pytest.raises(RecordingError) as refusal:
        opened(shortened(samples, "ulaw"), "ann's {call}.sph")
    paths = [str(tmp_path / f"ann's {{call}}.{suffix}") for suffix in ("sph", "wav")]
    assert shlex.split(str(refusal.value).rpartition(": ")[2]) == ["sph2pipe", "-p", "-f", "wav", *paths]


def dropout(index):
    return index > 40


def holed(content):
    return content[: len(content) // 2] + bytes(3000) + content[len(content) // 2 + 3000 :]


REFUSED = {
    "several WAV": lambda: written() * 2,
    "several Ogg": lambda: written("OGG") + written("OGG", channels=1),
    "changes midway": lambda: written("MP3") + written("MP3", channels=1),
    "damaged at byte": lambda: holed(written("MP3")),
    "Invalid data": lambda: holed(encoded("adts", "aac")),
    "aresample=async": lambda: encoded("matroska", "aac", stamp=dropout),
    "stops before": lambda: encoded("matroska", "aac")[:-9000],
    "header promises": lambda: encoded("webm", "libopus", rate=48_000)[:-20_000] + bytes(20_000),
    "interrupted copy": lambda: encoded("mp4", "aac", **FRAGMENTED)[:-9000],
    "not a known one": lambda: b"ffconcat version 1.0\nfile other.wav\n",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_read_whole_is_refused_when_opened(opened, reason):
    with pytest.raises(RecordingError, match=rf"call\.wav .*{reason}"):
        opened(REFUSED[reason]())


SHORT = {
    "wav": lambda: written(seconds=1),
    "gsm": lambda: written("WAV", "GSM610", 1, seconds=1),
    "flac": lambda: written("FLAC", seconds=1),
    "sphere": lambda: written("NIST", seconds=1),
    "ogg": lambda: written("OGG", seconds=1),
    "mp3": lambda: written("MP3", seconds=1),
    "m4a": lambda: encoded("ipod", "aac", seconds=1),
    "webm": lambda: encoded("webm", "libopus", 48_000, seconds=1),
}


@pytest.mark.parametrize("kind", SHORT)
def test_a_cut_file_gives_the_same_audio_or_a_refusal_and_a_mutated_one_no_traceback(opened, kind):
    content, rng = SHORT[kind](), np.random.default_rng(0)
    whole = opened(content).read()
    for trial in range(30):
        changed, is_cut = bytearray(content), trial % 2
        if is_cut:
            del changed[rng.integers(len(content)) :]
        else:
            changed[rng.integers(rng.choice([64, len(content)]))] = rng.integers(256)
        try:
            found = opened(changed, f"{trial}.{kind}").read()
        except RecordingError as error:
            assert f"{trial}.{kind}" in str(error)
        else:
            # Only FLAC has a checksum on all of its audio.
            assert not (is_cut or kind == "flac") or np.array_equal(found, whole)


def test_ffmpeg_is_not_loaded_for_ordinary_files(opened):
    paths = [str(opened(written(format), f"call.{format}").path) for format in ("WAV", "FLAC", "MP3")]
    code = (
        "import sys, pathlib, turnprobe.extract.audio as a\n"
        "for path in sys.argv[1:]: a.Audio.open(pathlib.Path(path)).read()\n"
        "assert 'av' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


def test_embedded_audio_is_read_as_its_file_is_with_one_read_of_each_row_group(opened, tmp_path, monkeypatch):
    contents = [make() for make in SHORT.values()] + [with_sizes(written(), 0), ID3 + written("FLAC")]
    cells, path = [{"bytes": content, "path": "x.wav"} for content in contents], tmp_path / "train.parquet"
    pq.write_table(pa.table({"audio": cells}), path, row_group_size=6)
    rows = [EmbeddedAudio.of(path, "audio", row, content) for row, content in enumerate(contents)]
    assert max(len(pickle.dumps(row)) for row in rows) < 1000
    groups, read = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda file, group, **how: groups.append(group) or read(file, group, **how)
    )
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda row: pickle.loads(pickle.dumps(row.absolute())).read(0.2, 0.9), rows))
    assert sorted(groups) == [0, 1]
    for index, content in enumerate(contents):
        np.testing.assert_array_equal(found[index], opened(content, f"{index}.wav").read(0.2, 0.9))
    with pytest.raises(RecordingError, match=r"train\.parquet, row 3 .*stops before"):
        EmbeddedAudio.of(path, "audio", 3, contents[0][:999])
    pq.write_table(pa.table({"audio": cells[:1]}), path)
    with pytest.raises(RecordingError, match=r"train\.parquet, row 7 "):
        rows[7].read()
