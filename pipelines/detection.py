"""`turnprobe detect`: the saved endpointer on new audio, whole or chunk by chunk."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from turnprobe.extract.audio import Audio, at_model_rate
from turnprobe.extract.cache.layout import BASE_STREAMS
from turnprobe.extract.corpus.cuts import LONGEST_KEPT_SECONDS
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE, Floats, frame_at, frame_known_at, sample_at, seconds_needed
from turnprobe.extract.preparation import base_streams
from turnprobe.extract.prosody.names import PitchRange
from turnprobe.extract.vad import ONSET_PADDING, SHORTEST_SPEECH_MS, LiveVad
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.encoding.encoders import reload_encoder
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.files import DETECTOR, PathLike, as_path
from turnprobe.probes.endpointing import DELAYS, LONGEST_TIMEOUT, Policy, with_delay

_CONTEXT_SECONDS = sum(LONGEST_KEPT_SECONDS) / 2
_READ_SECONDS = 10


@dataclass(frozen=True)
class TurnEnd:
    """Times are seconds since the audio began."""

    time: float  # when the endpointer fired
    speech_end: float  # when the pause began
    probability: float  # the detector's last answer; NaN if it was never asked


class LiveDetector:
    """Finds the turn ends of one speaker. How the audio is divided into chunks changes nothing."""

    def __init__(self, run: PathLike, rate: int = 16_000, *, latency: float = 600, device: str | None = None) -> None:
        self._saved = run_folder.read_json(as_path(run) / DETECTOR)
        if not self._saved:
            raise UserError(f"{run} has no saved detector. Run `turnprobe endpoint` first.")
        allowed = [budget for budget in self._saved["policies"] if int(budget) <= latency]
        if not allowed or rate < 1000:
            raise UserError(f"The latency is {latency:g} ms and the rate {rate} Hz. Give at least 100 ms and 1,000 Hz.")
        self.rate, self.policy = rate, Policy(**self._saved["policies"][max(allowed, key=int)])
        self._readers = [_frame_reader(settings, device) for settings in self._saved["inputs"]]
        self.reset()

    def reset(self) -> None:
        """Start again, on other audio."""
        self._vad, self._vad_frames = LiveVad(), 0
        self._audio, self._dropped = np.zeros(0, dtype=np.float32), 0
        self._turn_start: float | None = None
        self._pause_start: float | None = None
        self._answers: list[float] = []

    def push(self, samples: ArrayLike) -> list[TurnEnd]:
        """Take the next samples of one channel, as floats in [−1, 1], and return the turn ends that they settle."""
        chunk = np.asarray(samples)
        if chunk.ndim != 1 or (chunk.size and chunk.dtype.kind != "f") or not np.isfinite(chunk).all():
            raise UserError("push takes one channel of finite floats in [−1, 1]. Divide 16-bit samples by 32768.")
        self._audio = np.concatenate([self._audio, chunk], dtype=np.float32)
        found = []
        while True:
            frame_end, decision = (self._vad_frames + 1) * LiveVad.FRAME_SECONDS, self._next_decision()
            if sample_at(min(frame_end, decision), self.rate) > self._dropped + len(self._audio):
                break
            if frame_end <= decision:
                self._listen(frame_end)
            elif turn_end := self._decide(decision):
                found.append(turn_end)
        spare = max(len(self._audio) - sample_at(_CONTEXT_SECONDS + 2 * LONGEST_TIMEOUT, self.rate), 0)
        self._audio, self._dropped = self._audio[spare:], self._dropped + spare
        return found

    def _between(self, start: float, end: float) -> Floats:
        first, last = (max(sample_at(time, self.rate), 0) - self._dropped for time in (start, end))
        return self._audio[first:last]

    def _listen(self, frame_end: float) -> None:
        frame_start = frame_end - LiveVad.FRAME_SECONDS
        speech = self._vad.probability(self._between(frame_start - LiveVad.FRAME_SECONDS, frame_end), self.rate)
        self._vad_frames += 1
        if speech >= LiveVad.BEGINS:
            self._pause_start, self._answers = None, []
            if self._turn_start is None:
                self._turn_start = frame_start
        elif speech < LiveVad.STOPS and self._turn_start is not None and self._pause_start is None:
            self._pause_start = frame_start

    def _next_decision(self) -> float:
        """Return the time of this pause's next query, or of its time-out."""
        if self._pause_start is None:
            return np.inf
        return self._pause_start + min([self.policy.timeout, *DELAYS[len(self._answers) :]])

    def _decide(self, time: float) -> TurnEnd | None:
        turn_start, pause_start = self._turn_start or 0.0, self._pause_start or 0.0
        is_speech = pause_start - turn_start > SHORTEST_SPEECH_MS / 1000
        if is_speech and time < pause_start + self.policy.timeout:
            start = max(turn_start - ONSET_PADDING, pause_start - _CONTEXT_SECONDS, 0.0)
            self._answers.append(self._ask(start, time) if self.policy.threshold < 1 else np.nan)
            answers = np.pad(self._answers, (0, len(DELAYS) - len(self._answers)), constant_values=np.nan)
            if pause_start + self.policy.firing_delay(answers) > time:
                return None
        turn_end = TurnEnd(round(float(time), 3), round(pause_start, 3), [np.nan, *self._answers][-1])
        self._turn_start, self._pause_start, self._answers = None, None, []
        return turn_end if is_speech else None

    def _ask(self, start: float, time: float) -> float:
        frame = frame_known_at(time - start)
        heard = self._between(start, min(start + seconds_needed(frame), time))
        states = np.concatenate([read(heard, self.rate, frame) for read in self._readers])
        inputs = with_delay(states[None], np.array([len(self._answers)]))[0] - self._saved["mean"]
        return float(expit(inputs @ self._saved["coefficients"] + self._saved["intercept"]))


def _frame_reader(settings: dict[str, Any], device: str | None) -> Callable[[Floats, int, int], Floats]:
    """Return a function from the audio heard so far, its rate and a frame, to what the cache would hold for it."""
    stream, layer = settings["stream"], settings["layer"]
    pitch = PitchRange(**settings.get("pitch_range", {}))
    if stream in BASE_STREAMS:

        def read_base(heard: Floats, rate: int, frame: int) -> Floats:
            _, made = base_streams(heard, rate, (frame + 1) / FRAME_RATE, [stream], pitch)
            return made[stream][frame]

        return read_base

    from turnprobe.extract.encoders.precision import Precision, choose_device, half_types
    from turnprobe.extract.encoders.protocol import stated_delays
    from turnprobe.extract.encoders.runner import Runner

    encoder = reload_encoder(stream, settings)
    runner = Runner(encoder, [layer], choose_device(device), cores=1)
    is_quick_here = settings["precision"] in half_types(runner.device)
    runner.use(Precision(settings["precision"], tuple(settings["float32_parts"])) if is_quick_here else Precision())
    longest = frame_at(_CONTEXT_SECONDS + LONGEST_TIMEOUT)
    delays = (settings["streams_by_itself"] and stated_delays(encoder, layer, longest)) or [0] * longest

    def read(heard: Floats, rate: int, frame: int) -> Floats:
        states = runner.encode_one(at_model_rate(heard, rate), (frame + 1) / FRAME_RATE)[layer]
        return states[frame - delays[frame]] if delays[frame] <= frame else np.zeros_like(states[0])

    return read


def detect(
    run: PathLike,
    audio: PathLike,
    output: PathLike | None = None,
    *,
    channel: int | None = None,
    latency: float = 600,
    device: str | None = None,
) -> pd.DataFrame:
    """Return `time`, `speech_end`, `probability` and `channel` for each turn end; write them to a CSV or TextGrid."""
    file, path = Audio.open(as_path(audio)), as_path(output) if output else None
    channels = file.chosen_channels(channel)
    if path and path.suffix.lower() not in (".csv", ".textgrid"):
        raise UserError(f"{path} is neither a .csv nor a .TextGrid. Give -o one of those.")
    detector = LiveDetector(run, file.rate, latency=latency, device=device)
    starts = np.arange(0, file.duration, _READ_SECONDS)
    rows = []
    with progress("detecting", len(channels) * len(starts)) as advance:
        for own in channels:
            detector.reset()
            for start in starts:
                rows += [(*astuple(end), own) for end in detector.push(file.read(start, start + _READ_SECONDS)[:, own])]
                advance(1)
    table = pd.DataFrame(rows, columns=["time", "speech_end", "probability", "channel"]).sort_values(
        "time", ignore_index=True
    )
    if path and path.suffix.lower() == ".csv":
        run_folder.write_csv(path, table)
    elif path:
        _write_textgrid(path, table, channels, file.duration)
    return table


def _write_textgrid(path: Path, table: pd.DataFrame, channels: list[int], duration: float) -> None:
    import parselmouth

    tiers = [f"channel{channel}" for channel in channels]
    grid = parselmouth.TextGrid(0, duration, tiers, tiers)
    for time, channel in zip(table["time"], table["channel"], strict=True):
        parselmouth.praat.call(grid, "Insert point", channels.index(channel) + 1, time, "turn end")
    with replacing(path) as scratch:
        grid.save(str(scratch))
