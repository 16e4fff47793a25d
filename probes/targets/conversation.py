"""The targets that follow from who speaks when. A new one is a function here, and its name in `NAMED_TARGETS`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import DROPPED, FRAME_RATE, GRACE_FRAMES, Floats, frame_known_at
from turnprobe.probes.controls import SAME_SPEAKER, TIME_SHIFT
from turnprobe.probes.layout import Frames
from turnprobe.probes.targets.target import Meaning, Target
from turnprobe.probes.targets.turn_ends import TURN_END, turn_end_frames, turn_end_target

HOLD_SHIFT = "hold-shift"
SHORTEST_PAUSE = 0.2  # seconds

_BACKCHANNEL_WITHIN = 0.5
_SAME_BREATH = 0.2
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Conversation:
    """A run's tables. Times are seconds in the recording."""

    frames: Frames
    cuts: pd.DataFrame  # with each speaker named as in `segments`
    pauses: pd.DataFrame  # those inside turns
    segments: Callable[[], pd.DataFrame]
    longest_backchannel: float


def turn_ends(conversation: Conversation) -> Target:
    return turn_end_target(conversation.frames, turn_end_frames(conversation.cuts))


def hold_or_shift(conversation: Conversation) -> Target:
    """Take one frame of each pause: the latest that a live system has once the pause has lasted 200 ms.

    Until then a final pause and an inner one are alike, so neither's length nor what follows it can be heard.
    """
    cuts, inner = conversation.cuts, conversation.pauses
    final = pd.DataFrame({"number": range(len(cuts)), "start": cuts["turn_end"], "end": cuts["end"], "shift": 1})
    pauses = pd.concat([inner.assign(number=pd.Index(cuts["cut"]).get_indexer(inner["cut"]), shift=0), final])
    pauses = pauses[pauses["end"] - pauses["start"] >= SHORTEST_PAUSE - _ROUNDING].sort_values(["number", "start"])
    numbers = pauses["number"].to_numpy()
    heard = pauses["start"].to_numpy() - cuts["start"].to_numpy()[numbers] + SHORTEST_PAUSE
    rows = conversation.frames.firsts[numbers] + np.array([frame_known_at(seconds) for seconds in heard], int)
    meaning = Meaning("hold or shift", "pause", ("hold", "shift"))
    labels = pauses["shift"].to_numpy(np.int8)
    return Target(conversation.frames.at(rows), labels, SAME_SPEAKER, gives_clock=True, meaning=meaning, rows=rows)


def backchannels(conversation: Conversation) -> Target:
    """Label each frame of a turn by whether a listener begins a backchannel in the next 500 ms.

    Frames in which a listener can be heard are dropped, since mixed audio or an echo would give the answer away.
    """
    frames, labels = conversation.frames, []
    by_recording = dict(list(_stretches(conversation.segments()).groupby("recording")))
    for cut, length in zip(conversation.cuts.itertuples(), frames.cut_lengths, strict=True):
        speakers, starts, ends = (by_recording[cut.recording][name].to_numpy() for name in ("speaker", "start", "end"))
        turn_end = np.fmin(cut.turn_end, cut.end)
        others = (speakers != cut.speaker) & (ends > cut.start) & (starts < turn_end)
        starts, ends = starts[others], ends[others]
        is_backchannel = (ends - starts <= conversation.longest_backchannel + _ROUNDING) & (ends <= turn_end)
        times: Floats = cut.start + (np.arange(length)[:, None] + 1) / FRAME_RATE  # each frame's end
        is_due = (is_backchannel & (times < starts) & (starts <= times + _BACKCHANNEL_WITHIN + _ROUNDING)).any(axis=1)
        is_heard = ((starts < times + GRACE_FRAMES / FRAME_RATE - _ROUNDING) & (times - 1 / FRAME_RATE < ends)).any(1)
        labels.append(np.where(is_heard | (times[:, 0] > turn_end + _ROUNDING), DROPPED, is_due))
    if not (found := np.concatenate(labels, dtype=np.int8)).max() > 0:
        raise UserError(
            "No listener gives a backchannel in these turns. That takes recordings with both sides in them."
        )
    meaning = Meaning("a coming backchannel", "frame", ("none", "backchannel"))
    return Target(frames, found, TIME_SHIFT, gives_clock=True, meaning=meaning)


NAMED_TARGETS = {TURN_END: turn_ends, HOLD_SHIFT: hold_or_shift, "backchannel": backchannels}


def _stretches(segments: pd.DataFrame) -> pd.DataFrame:
    """Join what a speaker says in one breath, or each word of a sentence would pass for a backchannel."""
    voice = ["recording", "speaker"]
    segments = segments.sort_values([*voice, "start"])
    reach = segments.assign(end=segments.groupby(voice)["end"].cummax()).groupby(voice)["end"].shift()
    stretch = (~(segments["start"] - reach < _SAME_BREATH - _ROUNDING)).cumsum()
    return segments.groupby(stretch).agg({"recording": "first", "speaker": "first", "start": "min", "end": "max"})
