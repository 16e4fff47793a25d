"""The CPU work on a cut that needs no encoder. It runs in worker processes, because Praat is not thread-safe."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from turnprobe.extract import fbank
from turnprobe.extract.audio import Audio, at_model_rate
from turnprobe.extract.frames import Floats, pool_mean
from turnprobe.extract.prosody.bank import prosody_bank


@dataclass(frozen=True)
class Order:
    """What is wanted of one cut."""

    row: int
    audio: Audio
    channel: int
    start: float
    end: float
    grid_frames: int
    streams: Collection[str]


@dataclass(frozen=True)
class Prepared:
    order: Order
    samples: Floats  # at 16 kHz
    streams: dict[str, Floats]  # on the grid


def prepare(orders: list[Order]) -> list[Prepared]:
    return [_prepare(order) for order in orders]


def warm_up() -> None:
    """Let one process compile librosa's kernels, which several at once can corrupt."""
    prosody_bank(np.zeros(160, dtype=np.float32), 16_000)


def _prepare(order: Order) -> Prepared:
    native = order.audio.read(order.start, order.end)[:, order.channel]
    samples = at_model_rate(native, order.audio.rate)
    streams = {}
    if "fbank" in order.streams:
        streams["fbank"] = pool_mean(fbank.fbank(samples), fbank.TIMING, order.grid_frames)
    if "prosody" in order.streams:
        streams["prosody"] = prosody_bank(native, order.audio.rate).pooled(order.grid_frames)
    return Prepared(order, samples, streams)
