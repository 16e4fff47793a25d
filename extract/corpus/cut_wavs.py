"""The WAVs of `cuts --audio`. Each says inside itself what it is, so it is known wherever it is copied."""

import io
import zlib
from pathlib import Path

import numpy as np
import soundfile

from turnprobe.extract.frames import SAMPLE_RATE, Floats

_SOFTWARE = "turnprobe cuts"
_HEADER_BYTES = 256


def wav_bytes(samples: Floats) -> bytes:
    """Encode in memory, because libsndfile does not say why a write to disk failed."""
    content = io.BytesIO()
    with soundfile.SoundFile(content, "w", SAMPLE_RATE, 1, "FLOAT", format="WAV") as file:
        # Tags set before the samples go in the header.
        file.software = _SOFTWARE
        file.comment = _checksum(samples)
        file.write(samples)
    return content.getvalue()


def is_cut_wav(path: Path) -> bool:
    """Look only at the first bytes, as this is asked of every audio file in a corpus."""
    if path.suffix.lower() != ".wav" or not path.is_file():
        return False
    try:
        with path.open("rb", buffering=0) as file:
            return _SOFTWARE.encode() in file.read(_HEADER_BYTES)
    except OSError:  # Opening it as audio will name the fault.
        return False


def is_unedited_cut_wav(path: Path) -> bool:
    """An editor may keep the tags of a file whose samples it changes."""
    if not is_cut_wav(path):
        return False
    try:
        with soundfile.SoundFile(path) as file:
            return bool(file.comment == _checksum(file.read(dtype="float32")))
    except soundfile.LibsndfileError:
        return False


def _checksum(samples: Floats) -> str:
    return f"crc32 {zlib.crc32(np.asarray(samples, '<f4').tobytes()):08x}"
