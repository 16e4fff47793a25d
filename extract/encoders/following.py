"""Following live audio with an encoder that keeps its state, so that a query costs only the audio since the last."""

from turnprobe.extract.encoders.protocol import Resumable
from turnprobe.extract.encoders.runner import Runner
from turnprobe.extract.frames import Floats
from turnprobe.extract.live_audio import LiveAudio

# Each pass reads all the weights, so between queries a few frames wait for company.
_FRAMES_AT_ONCE = 8


class Follower:
    """Encodes one cut, which begins at `origin` seconds, at 25 Hz."""

    def __init__(self, runner: Runner, audio: LiveAudio, origin: float) -> None:
        assert isinstance(runner.encoder, Resumable)
        self._runner, self._audio, self._origin = runner, audio, origin
        self._memory, self._encoded = runner.encoder.new_memory(), 0
        self._latest: dict[str, Floats] = {}

    def keep_up(self, frame: int) -> None:
        if frame + 1 - self._encoded >= _FRAMES_AT_ONCE:
            self.states_at(frame)

    def states_at(self, frame: int) -> dict[str, Floats]:
        """Return each layer's (dims,). No call may ask for an earlier frame than the last."""
        if frame >= self._encoded:
            rate = self._runner.encoder.sample_rate
            samples = self._audio.frames_from(self._origin, self._encoded, frame + 1, rate)
            self._latest = {layer: frames[-1] for layer, frames in self._runner.resume(samples, self._memory).items()}
            self._encoded = frame + 1
        return self._latest
