"""The one way from new audio to the frames that a cache would hold for it."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.devices import half_types
from turnprobe.extract.encoders.following import Follower
from turnprobe.extract.encoders.pooling import Storage
from turnprobe.extract.encoders.precision import Precision
from turnprobe.extract.encoders.protocol import Encoder, Resumable, stated_delays
from turnprobe.extract.encoders.runner import Runner
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE, Floats
from turnprobe.extract.live_audio import LiveAudio
from turnprobe.extract.preparation import base_streams
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.extract.resampling import at_model_rate


@dataclass(frozen=True)
class LiveLayer:
    stream: Stream
    layer: str
    streams_by_itself: bool = False  # its encoder says when each frame is ready, and kept its word in the audit


class LiveReader:
    """Computes some layers, running each stream once. Inside `with`, its encoders use `cores` threads.

    The default `storage` is that of a cache of turns, at the precision that made it where this device is quick at that.
    """

    def __init__(
        self,
        layers: Sequence[LiveLayer],
        load_encoder: Callable[[Stream], Encoder],
        device: torch.device,
        cores: int = 1,
        storage: Storage | None = None,
    ) -> None:
        self._layers, self._storage = layers, storage or Storage()
        self._base_names: list[str] = []
        self._pitch = PitchRange()
        self._runners: dict[str, Runner] = {}
        for name, stream in {wanted.stream.name: wanted.stream for wanted in layers}.items():
            if stream.has_encoder:
                layer_names = list(dict.fromkeys(wanted.layer for wanted in layers if wanted.stream.name == name))
                runner = Runner(load_encoder(stream), layer_names, device, cores, self._storage, lanes=1)
                runner.use(Precision() if self._storage.exact else _cached_precision(stream, device))
                self._runners[name] = runner
            elif stream.kind == Kind.BASE:
                self._base_names.append(name)
                if stream.pitch_range:
                    self._pitch = PitchRange(**stream.pitch_range)
            else:
                raise UserError(
                    f"The model reads {name}, which was imported, so turnprobe cannot compute it for new audio. "
                    "Train on a stream that `turnprobe extract` made, such as python:module:attribute."
                )

    def __enter__(self) -> "LiveReader":
        with ExitStack() as entered:
            for runner in self._runners.values():
                entered.enter_context(runner)
            self._entered = entered.pop_all()
        return self

    def __exit__(self, *raised: Any) -> None:
        self._entered.__exit__(*raised)

    def read(self, native: Floats, rate: int, seconds: float) -> list[Floats]:
        """Return each layer's (frames, dims) for the first `seconds` of one channel. The rest of it is look-ahead."""
        streams = self._streams(native, rate, seconds)
        return [streams[wanted.stream.name][wanted.layer] for wanted in self._layers]

    def followers(self, audio: LiveAudio, origin: float) -> dict[str, Follower]:
        """Begin a cut for each stream whose encoder keeps its state, and has each frame ready in time."""
        cannot = {wanted.stream.name for wanted in self._layers if not self._can_follow(wanted)}
        return {name: Follower(runner, audio, origin) for name, runner in self._runners.items() if name not in cannot}

    def read_causally(
        self, heard: Floats, rate: int, frame: int, followed: Mapping[str, Mapping[str, Floats]] | None = None
    ) -> Floats:
        """Return the streaming reading of one frame at 25 Hz, with the layers side by side.

        `followed` has that frame's states, by stream and layer, where a follower gave them.
        """
        followed, states = followed or {}, []
        streams = self._streams(heard, rate, (frame + 1) / FRAME_RATE, but_for=followed)
        for wanted in self._layers:
            if wanted.stream.name in followed:
                states.append(followed[wanted.stream.name][wanted.layer])
                continue
            frames, ready = streams[wanted.stream.name][wanted.layer], frame - self._delay(wanted, frame)
            states.append(frames[ready] if ready >= 0 else np.zeros_like(frames[0]))
        return np.concatenate(states)

    def _streams(
        self, native: Floats, rate: int, seconds: float, but_for: Container[str] = ()
    ) -> dict[str, dict[str, Floats]]:
        base = base_streams(native, rate, seconds, self._base_names, self._pitch, self._storage.own_rates)
        return {name: {"0": frames} for name, frames in base.items()} | {
            name: runner.encode_one(at_model_rate(native, rate, runner.encoder.sample_rate), seconds)
            for name, runner in self._runners.items()
            if name not in but_for
        }

    def _can_follow(self, wanted: LiveLayer) -> bool:
        if not (wanted.stream.has_encoder and wanted.streams_by_itself):
            return False
        encoder = self._runners[wanted.stream.name].encoder
        is_on_grid = encoder.timing(wanted.layer).frame_rate == FRAME_RATE and not self._delay(wanted, FRAME_RATE)
        return is_on_grid and isinstance(encoder, Resumable)

    def _delay(self, wanted: LiveLayer, frame: int) -> int:
        """Return how far back from this frame the latest ready one is."""
        if not (wanted.stream.has_encoder and wanted.streams_by_itself):
            return 0
        encoder = self._runners[wanted.stream.name].encoder
        delays = stated_delays(encoder, wanted.layer, frame + 1, wanted.stream.resampling_ms or 0)
        return delays[frame] if delays else 0


def _cached_precision(stream: Stream, device: torch.device) -> Precision:
    if stream.precision and stream.precision in half_types(device):
        return Precision(stream.precision, tuple(stream.float32_parts or ()), stream.padding_step)
    return Precision(padding_step=stream.padding_step)
