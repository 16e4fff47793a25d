"""A net under all readers: a turn has not ended if its speaker is still heard in its tail."""

import numpy as np

from turnprobe.extract.audio import Audio
from turnprobe.extract.corpus.model import Cut
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats, sample_at
from turnprobe.extract.vad import speech_spans

STILL_SPEAKING = "had their own speaker's voice in the tail"

_LEAD_SECONDS = 1.0
_GRACE_SECONDS = 0.25  # Annotators end a little early, and the VAD a little late.
_SHORTEST_SECONDS = 0.25
_QUIETEST_SHARE = 10**-1.2  # of the speaker's power before the end
_ECHO_SHARE = 10**-0.6  # of the loudest channel's power
_STEP_SECONDS = 0.05
_MANY, _MANY_SHARE = 3, 0.3


def speaker_goes_on(audio: Audio, cut: Cut) -> bool:
    """Listen to one cut, on a channel that holds one speaker."""
    origin = max(cut.turn_end - _LEAD_SECONDS, cut.start)
    samples, step = audio.read(origin, cut.end), sample_at(_STEP_SECONDS, audio.rate)
    power = samples[: len(samples) // step * step].reshape(-1, step, audio.channels).var(axis=1)
    times = origin + (np.arange(len(power)) + 0.5) * _STEP_SECONDS
    own: Floats = power[:, cut.channel]
    if not (in_turn := times < cut.turn_end).any():
        return False
    is_own = (own > _QUIETEST_SHARE * own[in_turn].mean()) & (own >= _ECHO_SHARE * power.max(axis=1))
    suspect = times[is_own & (times > cut.turn_end + _GRACE_SECONDS)] - origin
    if len(suspect) * _STEP_SECONDS < _SHORTEST_SECONDS:
        return False
    spans = speech_spans(samples[:, cut.channel], audio.rate)
    return sum(((start < suspect) & (suspect < end)).sum() for start, end in spans) * _STEP_SECONDS >= _SHORTEST_SECONDS


def refuse_if_many(caught: list[Cut], checked: int) -> None:
    if len(caught) >= _MANY and len(caught) > _MANY_SHARE * checked:
        raise UserError(
            f"The annotation does not fit the audio: in {len(caught)} of {checked} turns the speaker goes on after the "
            f"end, as {caught[0].label} does in {caught[0].recording} at {caught[0].turn_end:g} s. Check that the "
            "files belong together, that their times begin at the same moment, and that all speech is annotated."
        )
