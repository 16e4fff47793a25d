"""The CPU work on a cut that needs no encoder. It runs in worker processes, because Praat is not thread-safe."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from turnprobe.extract import fbank
from turnprobe.extract.audio import Audio
from turnprobe.extract.cache.layout import CONTOURS, LESSONS
from turnprobe.extract.frames import FRAME_RATE, SAMPLE_RATE, Floats, frame_at, placed
from turnprobe.extract.prosody import targets
from turnprobe.extract.prosody.bank import Prosody, prosody_bank
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.extract.prosody.windows import ROW_RATE
from turnprobe.extract.resampling import at_model_rate


@dataclass(frozen=True)
class CutToPrepare:
    """What is wanted of one cut."""

    row: int
    audio: Audio
    channel: int
    start: float
    end: float
    streams: Collection[str]
    pitch: PitchRange
    own_rates: bool
    encoder_rate: int

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Prepared:
    order: CutToPrepare
    samples: Floats  # at the encoder's rate
    streams: dict[str, Floats]


def prepare(orders: list[CutToPrepare]) -> list[Prepared]:
    """An audit's prefixes of one cut come one after another, and share its decoding."""
    prepared: list[Prepared] = []
    for (audio, start), alike in groupby(orders, lambda order: (order.audio, order.start)):
        prefixes = list(alike)
        prepared += map(_prepare, prefixes, audio.read_prefixes(start, [order.end for order in prefixes]))
    return prepared


def _prepare(order: CutToPrepare, channels: Floats) -> Prepared:
    native = channels[:, order.channel]
    streams = base_streams(native, order.audio.rate, order.seconds, order.streams, order.pitch, order.own_rates)
    return Prepared(order, at_model_rate(native, order.audio.rate, order.encoder_rate), streams)


def base_streams(
    native: Floats, rate: int, seconds: float, names: Collection[str], pitch: PitchRange, own_rates: bool = False
) -> dict[str, Floats]:
    """Return the named streams of one channel, as the cache holds them."""
    if not names:
        return {}
    samples, grid_frames = at_model_rate(native, rate), frame_at(seconds)
    streams = {}
    if "fbank" in names:
        streams["fbank"] = placed(fbank.fbank(samples), fbank.TIMING, seconds, own_rates)
    if LESSONS in names:
        streams[LESSONS] = placed(targets.mel_and_targets(samples), targets.TIMING, seconds, own_rates)
    if "prosody" in names or CONTOURS in names:
        prosody = prosody_bank(native, rate, pitch)
        streams["prosody"] = prosody.pooled(grid_frames)
        streams[CONTOURS] = _contours(samples, prosody, grid_frames)
    return {name: streams[name] for name in names}


def _contours(samples: Floats, prosody: Prosody, grid_frames: int) -> Floats:
    """Return each grid frame's four rows of CONTOUR_COLUMNS, side by side."""
    rows = grid_frames * ROW_RATE // FRAME_RATE
    pieces = np.resize(samples, (rows, SAMPLE_RATE // ROW_RATE))
    columns = [pieces.min(axis=1), pieces.max(axis=1), prosody.f0_hz[:rows], prosody.level_db[:rows]]
    return np.stack(columns, axis=1, dtype=np.float32).reshape(grid_frames, -1)
