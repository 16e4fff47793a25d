"""One channel of audio that arrives in chunks."""

from math import gcd

import numpy as np
from numpy.typing import ArrayLike

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE, SAMPLE_RATE, Floats, sample_at
from turnprobe.extract.resampling import at_model_rate

Chunk = ArrayLike | bytes | bytearray | memoryview

# A resampler rings where its input stops, and Silero takes that for silence. So each stretch is resampled with this
# much audio before and after it. At 8 kHz, 4 ms after leaves Silero within about 0.001 of what the whole file gives.
_RUN_UP_SECONDS, RESAMPLING_LAG = 0.032, 0.004
_PCM16, _PCM16_SCALE = np.dtype("<i2"), 32768
_LOUDEST_FLOAT = 4.0  # Decoders and resamplers overshoot 1 a little.


class LiveAudio:
    """Times are seconds since the audio began."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._samples, self._forgotten = np.zeros(0, dtype=np.float32), 0
        self._odd_byte = b""

    def append(self, chunk: Chunk) -> None:
        """Take floats in [−1, 1], int16, or little-endian PCM16 bytes. A refused chunk changes nothing."""
        if isinstance(chunk, bytes | bytearray) or (isinstance(chunk, memoryview) and chunk.itemsize == 1):
            data = self._odd_byte + bytes(chunk)
            pcm = np.frombuffer(data, _PCM16, count=len(data) // _PCM16.itemsize)
            samples, self._odd_byte = _as_floats(pcm), data[pcm.nbytes :]
        else:
            samples = _as_floats(np.asarray(chunk))
            if self._odd_byte and samples.size:
                raise UserError("The last bytes ended with half a sample. Push its other byte before any array.")
        self._samples = np.concatenate([self._samples, samples])

    def reaches(self, time: float) -> bool:
        return sample_at(time, self.rate) <= self._forgotten + len(self._samples)

    def between(self, start: float, end: float) -> Floats:
        first, last = (sample_at(time, self.rate) - self._forgotten for time in (start, end))
        return self._samples[first:last]

    def resampled(self, start: float, end: float) -> Floats:
        """Return a stretch at 16 kHz, as resampling all of the audio would. It reads `RESAMPLING_LAG` past `end`."""
        # The run-up begins at an instant that has a sample at both rates, or the result would be shifted.
        period = SAMPLE_RATE // gcd(round(self.rate), SAMPLE_RATE)
        origin = max(sample_at(start - _RUN_UP_SECONDS), 0) // period * period
        samples = at_model_rate(self.between(origin / SAMPLE_RATE, end + RESAMPLING_LAG), self.rate)
        return samples[sample_at(start) - origin : sample_at(end) - origin]

    def frames_from(self, origin: float, first: int, last: int, model_rate: int) -> Floats:
        """Return these frames of 40 ms, as resampling all from `origin` would. It reads a frame more on each side."""
        before, start = min(first, 1), sample_at(origin, self.rate) - self._forgotten
        begin, end = (start + sample_at(frame / FRAME_RATE, self.rate) for frame in (first - before, last + 1))
        skipped, count = (sample_at(frames / FRAME_RATE, model_rate) for frames in (before, last - first))
        return at_model_rate(self._samples[begin:end], self.rate, model_rate)[skipped : skipped + count]

    def keep_last(self, seconds: float) -> None:
        spare = max(len(self._samples) - sample_at(seconds, self.rate), 0)
        self._samples, self._forgotten = self._samples[spare:], self._forgotten + spare


def _as_floats(samples: np.ndarray) -> Floats:
    if samples.ndim != 1:
        raise UserError(f"The samples have the shape {samples.shape}. Give one channel, as in samples[:, 0].")
    if not samples.size or (samples.dtype.kind, samples.itemsize) == ("i", _PCM16.itemsize):
        return samples.astype(np.float32) / _PCM16_SCALE
    if samples.dtype.kind != "f":
        raise UserError(
            f"The samples are {samples.dtype}, whose full scale is not known. "
            "Give floats in [−1, 1], an int16 array, or PCM16 bytes."
        )
    peak = np.abs(samples).max()
    if not np.isfinite(peak):
        raise UserError("Some samples are NaN or infinite. Give floats in [−1, 1].")
    if peak > _LOUDEST_FLOAT:
        raise UserError(
            f"The samples reach {peak:g}, but floats must lie in [−1, 1]. Divide 16-bit samples by {_PCM16_SCALE}."
        )
    return samples.astype(np.float32, copy=False)
