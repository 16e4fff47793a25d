"""`turnprobe detect`: the saved endpointer on new audio, whole or chunk by chunk."""

from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.analysis.tables import csv_text
from turnprobe.extract.audio import Audio
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Stream
from turnprobe.extract.corpus.cuts import LONGEST_KEPT_SECONDS
from turnprobe.extract.devices import choose_device
from turnprobe.extract.encoders.following import Follower
from turnprobe.extract.encoders.live import LiveLayer, LiveReader
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE, frame_at, frame_known_at, seconds_needed
from turnprobe.extract.live_audio import RESAMPLING_LAG, Chunk, LiveAudio
from turnprobe.extract.vad import ONSET_PADDING, SHORTEST_SPEECH_MS, LiveVad
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.encoding.specs import reload_encoder
from turnprobe.pipelines.options import PathLike, as_path, command
from turnprobe.pipelines.run.files import DETECTOR, read_json
from turnprobe.pipelines.run.manifest import run_of
from turnprobe.pipelines.run.ownership import write_output
from turnprobe.pipelines.run.results_folder import require_current
from turnprobe.pipelines.run.state import stream_input
from turnprobe.probes.endpointing import LONGEST_TIMEOUT, Policy
from turnprobe.probes.live_endpointing import Endpointer, Query, TurnEnd, final_probability

_CONTEXT_SECONDS = sum(LONGEST_KEPT_SECONDS) / 2
_READ_SECONDS = 10
_ROUNDING = 1e-9


class LiveDetector:
    """Finds the turn ends of one speaker. How the audio is divided into chunks changes nothing."""

    def __init__(self, run: PathLike, rate: int = 16_000, *, latency: float = 600, device: str | None = None) -> None:
        self._saved = read_json(as_path(run) / DETECTOR)
        if not self._saved:
            raise UserError(f"{run} has no saved detector. Run `turnprobe endpoint` first.")
        allowed = [budget for budget in self._saved["policies"] if int(budget) <= latency]
        if not allowed or rate < 1000:
            raise UserError(f"The latency is {latency:g} ms and the rate {rate} Hz. Give at least 100 ms and 1,000 Hz.")
        self.rate, self.policy = rate, Policy(**self._saved["policies"][max(allowed, key=int)])
        streams = _streams_read(as_path(run), self._saved)
        layers = [
            LiveLayer(streams[saved["stream"]], saved["layer"], saved["streams_by_itself"])
            for saved in self._saved["inputs"]
        ]
        self._reader = LiveReader(layers, reload_encoder, choose_device(device))
        self.reset()

    def reset(self) -> None:
        """Start again, on other audio."""
        self._audio = LiveAudio(self.rate)
        self._vad, self._vad_frames = LiveVad(), 0
        self._endpointer = Endpointer(self.policy, self._ask, SHORTEST_SPEECH_MS / 1000)
        self._origin: float | None = None  # of the turn's cut
        self._followers: dict[str, Follower] = {}

    def push(self, samples: Chunk) -> list[TurnEnd]:
        """Take the next samples of one channel, and return the turn ends that they settle.

        They are floats in [−1, 1], an int16 array, or little-endian PCM16 bytes. A refused chunk changes nothing.
        """
        self._audio.append(samples)
        found = []
        while True:
            # The lag is the same at every rate, even 16 kHz, so that each decision follows the same VAD frames.
            frame_ready = (self._vad_frames + 1) * LiveVad.FRAME_SECONDS + RESAMPLING_LAG
            decision = self._endpointer.next_decision
            listens_first = frame_ready <= decision + _ROUNDING
            if not self._audio.reaches(frame_ready if listens_first else decision):
                break
            if listens_first:
                self._listen()
            elif turn_end := self._endpointer.decide():
                found.append(turn_end)
        self._audio.keep_last(_CONTEXT_SECONDS + 2 * LONGEST_TIMEOUT)
        return found

    def _listen(self) -> None:
        self._vad_frames += 1
        end = self._vad_frames * LiveVad.FRAME_SECONDS
        start = end - LiveVad.FRAME_SECONDS
        speech = self._vad.probability(self._audio.resampled(start, end))
        if speech >= LiveVad.BEGINS:
            self._endpointer.hear_speech(start)
        elif speech < LiveVad.STOPS:
            self._endpointer.hear_silence(start)
        if (turn_start := self._endpointer.turn_start) is not None:
            if (origin := max(turn_start - ONSET_PADDING, 0.0)) != self._origin:
                self._origin, self._followers = origin, self._reader.followers(self._audio, origin)
            for follower in self._followers.values():
                follower.keep_up(frame_known_at(end - origin))

    def _ask(self, query: Query) -> float:
        assert self._origin is not None
        latest = frame_known_at(query.time - self._origin)
        followed = {name: follower.states_at(latest) for name, follower in self._followers.items()}
        # The others hear only the end of a long turn, on the same grid.
        skipped = max(frame_at(query.pause_start - _CONTEXT_SECONDS - self._origin), 0)
        start, frame = self._origin + skipped / FRAME_RATE, latest - skipped
        heard = self._audio.between(start, min(start + seconds_needed(frame), query.time))
        states, saved = self._reader.read_causally(heard, self.rate, frame, followed), self._saved
        return final_probability(states, query, saved["mean"], saved["coefficients"], saved["intercept"])


def _streams_read(folder: Path, saved: dict[str, Any]) -> dict[str, Stream]:
    """Return the streams that a saved detector reads, once its run is known to hold no others in their place."""
    streams = {entry["stream"]: Stream.read(entry["stream"], entry) for entry in saved["inputs"]}
    read = {stream_input(name): stream.id for name, stream in streams.items()}
    require_current(folder, "Run `turnprobe endpoint` again.", [saved.get("made_from", read)])
    if "made_from" not in saved:
        require_current(folder, "Run `turnprobe endpoint` again.")
    if run := run_of(folder):  # It knows where each model is now.
        cache = Cache.open(run)
        streams |= {name: cache.stream(name) for name in streams if cache.holds(name)}
    return streams


@command()
def detect(
    run: PathLike,
    audio: PathLike,
    output: PathLike | None = None,
    *,
    channel: int | None = None,
    latency: float = 600,
    device: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Return `time`, `speech_end`, `probability` and `channel` for each turn end; write them to a CSV or TextGrid."""
    file, path = Audio.open(as_path(audio)), as_path(output) if output else None
    channels = file.chosen_channels(channel)
    if path:
        _check_output(path, file)
    table = _turn_ends(LiveDetector(run, file.rate, latency=latency, device=device), file, channels)
    if path:
        is_csv = path.suffix.lower() == ".csv"
        write_output(path, csv_text(table).encode() if is_csv else _textgrid(table, channels, file.duration), overwrite)
    return table


def _check_output(path: Path, file: Audio) -> None:
    if path.exists() and path.samefile(file.path):
        raise UserError(f"{path} is the audio itself. Give -o another file.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give -o a .csv or a .TextGrid.")
    if path.suffix.lower() not in (".csv", ".textgrid"):
        raise UserError(f"{path} is neither a .csv nor a .TextGrid. Give -o one of those.")


def _turn_ends(detector: LiveDetector, file: Audio, channels: list[int]) -> pd.DataFrame:
    starts = np.arange(0, file.duration, _READ_SECONDS)
    rows = []
    with progress("detecting", len(channels) * len(starts)) as advance:
        for channel in channels:
            detector.reset()
            for start in starts:
                samples = file.read(start, start + _READ_SECONDS)[:, channel]
                try:
                    rows += [(*astuple(end), channel) for end in detector.push(samples)]
                except UserError as error:
                    raise UserError(f"{file.path}, channel {channel}: {error}") from error
                advance(1)
    table = pd.DataFrame(rows, columns=["time", "speech_end", "probability", "channel"])
    return table.sort_values("time", ignore_index=True)


def _textgrid(table: pd.DataFrame, channels: list[int], duration: float) -> bytes:
    import parselmouth

    tiers = [f"channel{channel}" for channel in channels]
    grid = parselmouth.TextGrid(0, duration, tiers, tiers)
    for time, channel in zip(table["time"], table["channel"], strict=True):
        parselmouth.praat.call(grid, "Insert point", channels.index(channel) + 1, time, "turn end")
    with TemporaryDirectory() as folder:  # Praat writes only to files.
        scratch = Path(folder) / "ends.TextGrid"
        grid.save(str(scratch))
        return scratch.read_bytes()
