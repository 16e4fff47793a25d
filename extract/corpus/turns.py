"""From segments to turns: who holds the floor, and when they give it up."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from turnprobe.extract.corpus.model import Segment
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE

LAPSED = "came before a lapse"
OVERLAPPED = "ended under someone else's speech"
BESIDE_THE_UNKNOWN = "lay beside speech of unknown time or speaker, or a stretch that is not annotated"
UNFINISHED = "ran into the end of the recording or its region"

# Words annotated one by one are judged together, or each would pass for a backchannel.
_SAME_BREATH_SECONDS = 0.2
_ROUNDING = 1e-6


@dataclass(frozen=True)
class TurnRules:
    """Thresholds, in seconds."""

    tail: float = 1.3
    lapse: float = 2.0
    backchannel: float = 1.0
    backchannel_pause: float = 1.0

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            if not 0 <= seconds <= 10:
                raise UserError(f"--{name.replace('_', '-')} is {seconds:g}. Give between 0 and 10 seconds.")


@dataclass
class Turn:
    """One speaker's segments, in order. Its inner pauses belong to it."""

    speaker: str
    start: float
    end: float
    segments: list[Segment] = field(default_factory=list)
    tail_end: float = 0.0
    settled: float = 0.0  # More speech before this time could have moved its end.
    left_out: str | None = None  # the reason, for a turn that gives no cut

    def extend(self, later: "Turn") -> None:
        self.end = max(self.end, later.end)
        self.segments += later.segments

    def pauses(self) -> list[tuple[float, float]]:
        ends = accumulate((segment.end for segment in self.segments), max)
        return [(end, after.start) for end, after in zip(ends, self.segments[1:], strict=False) if after.start > end]


def build_turns(segments: Iterable[Segment], region_end: float, rules: TurnRules, whole: bool = False) -> list[Turn]:
    """Return every turn of one annotated region, each with its tail or the reason to leave it out.

    Speakers with the same `channel` are heard together, so in mixed audio all have the same one.
    `whole` keeps a turn together across any lapse, as in a clip.
    """
    ordered = sorted(segments, key=lambda segment: (segment.start, -segment.end, segment.speaker))
    heard: dict[int | None, list[Segment]] = defaultdict(list)
    for segment in ordered:
        heard[segment.channel].append(segment)
    starts = {channel: [segment.start for segment in on_channel] for channel, on_channel in heard.items()}
    reaches = {
        channel: list(accumulate((segment.end for segment in on_channel), max)) for channel, on_channel in heard.items()
    }

    turns = list(_pass_the_floor(_stretches(ordered), rules, math.inf if whole else rules.lapse))
    for turn, following in zip(turns, [*turns[1:], None], strict=False):
        channel = turn.segments[-1].channel
        begun = bisect_left(starts[channel], turn.end - _ROUNDING)
        next_speech = starts[channel][begun] if begun < len(starts[channel]) else region_end
        turn.tail_end = max(min(turn.end + rules.tail, next_speech, region_end), turn.end)
        turn.settled = max(turn.tail_end, min(turn.end + rules.lapse, following.start if following else region_end))
        still_going = heard[channel][bisect_left(reaches[channel], turn.end - _ROUNDING) : begun]
        if turn.left_out:
            continue
        if turn.end > region_end - 1 / FRAME_RATE:
            turn.left_out = UNFINISHED
        elif any(other.speaker != turn.speaker and other.end > turn.end - _ROUNDING for other in still_going):
            turn.left_out = OVERLAPPED
    return turns


def _stretches(ordered: list[Segment]) -> list[Turn]:
    """Join each speaker's segments that follow in one breath."""
    stretches: list[Turn] = []
    latest: dict[str, Turn] = {}
    for segment in ordered:
        stretch = Turn(segment.speaker, segment.start, segment.end, [segment])
        before = latest.get(segment.speaker)
        if before and segment.start - before.end < _SAME_BREATH_SECONDS - _ROUNDING:
            before.extend(stretch)
        else:
            latest[segment.speaker] = stretch
            stretches.append(stretch)
    return sorted(stretches, key=lambda stretch: (stretch.start, -stretch.end))


def _pass_the_floor(stretches: list[Turn], rules: TurnRules, lapse: float) -> Iterator[Turn]:
    starts = defaultdict(list)
    for stretch in stretches:
        starts[stretch.speaker].append(stretch.start)

    def takes_the_floor(other: Turn, holder: Turn) -> bool:
        if other.end <= holder.end + _ROUNDING:
            return False
        holder_starts = starts[holder.speaker]
        following = bisect_right(holder_starts, holder.end)
        resumes_soon = (
            following < len(holder_starts)
            and holder_starts[following] - holder.end <= rules.backchannel_pause + _ROUNDING
        )
        return not (resumes_soon and other.end - other.start <= rules.backchannel + _ROUNDING)

    if not stretches:
        return
    holder = stretches[0]
    for stretch in stretches[1:]:
        if stretch.speaker == holder.speaker:
            if stretch.start - holder.end <= lapse + _ROUNDING:
                holder.extend(stretch)
                continue
            holder.left_out = LAPSED
        elif not takes_the_floor(stretch, holder):
            continue
        yield holder
        holder = stretch
    yield holder
