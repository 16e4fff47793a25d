"""What every reader yields."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from turnprobe.extract.audio import Audio
from turnprobe.extract.corpus.spans import Spans
from turnprobe.extract.errors import RecordingError, UserError

Description = tuple[tuple[str, str], ...]  # columns and their text, from a table's row or Kaldi's spk2* files
Word = tuple[float, float, str]

CUT_COLUMNS = ["cut", "recording", "channel", "speaker", "start", "turn_end", "end", "text"]
LONGEST_CLIP_SECONDS = 600

# Recognisers' times run late, so a last segment may overshoot its file a little.
_OVERSHOOT_SECONDS = 0.5
_LAST_MOMENT_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of one speaker's speech, as annotated."""

    speaker: str
    start: float
    end: float
    channel: int | None = None
    text: str = ""
    source: str = field(default="", compare=False)  # the file and line, for messages
    description: Description = field(default=(), compare=False, repr=False)
    words: tuple[Word, ...] = field(default=(), compare=False, repr=False)  # where their times are known


@dataclass(frozen=True)
class Cut:
    """The audio taken for one turn with its tail, or for one utterance. Times are seconds in the recording."""

    cut: str
    recording: str
    channel: int
    speaker: str
    start: float
    turn_end: float  # NaN for a turn that is known not to have ended
    end: float
    text: str = ""
    pauses: tuple[tuple[float, float], ...] = ()
    label: str = ""  # the speaker as annotated, before any scope
    # A run's checksum of its corpus holds the repr, so these stay out of it.
    split: str = field(default="", repr=False)  # of an utterance
    description: Description = field(default=(), repr=False)


@dataclass(frozen=True)
class Recording:
    name: str
    audio: Audio
    segments: tuple[Segment, ...]
    regions: Spans = ()  # the parts that were annotated; none means all
    is_clip: bool = False  # its one segment spans the file, and the VAD finds the turn in it
    sides: tuple[str, ...] = ()  # with no annotation: each channel's speaker, whose segments the VAD finds
    given: tuple[Cut, ...] = ()  # cuts to take as they stand
    unknown: Spans = ()  # where there may be speech that no segment holds
    silences: Spans = ()  # of a clip, if its annotation gives them. The last follows its turn.
    is_incomplete: bool = False  # a clip that stops in a pause of its turn


@dataclass
class Findings:
    """What was decided and left out on the way from a corpus to its cuts."""

    skip_errors: bool = False
    decisions: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)

    def decide(self, sentence: str) -> None:
        if sentence not in self.decisions:
            self.decisions.append(sentence)

    @contextmanager
    def guard(self, recording: str) -> Iterator[None]:
        """Under `--skip-errors`, list a recording's fault and go on."""
        try:
            yield
        except RecordingError as error:
            if not self.skip_errors:
                raise UserError(f"{error}\nTo leave this recording out, pass --skip-errors.") from error
            self.skipped.setdefault(recording, str(error))


@dataclass(frozen=True)
class Corpus:
    format: str
    recordings: list[Recording]
    names_are_people: bool = False  # the format itself promises that a speaker's name is theirs alone
    channels_may_count_from_one: bool = False
    splits: dict[str, str] = field(default_factory=dict)  # by a segment's source, where the corpus has its own
    clips_are_turns: bool = False  # and not just utterances
    lacks_speakers: bool = False  # Each recording then stands for one.

    @property
    def descriptions(self) -> tuple[tuple[str, tuple[Description, ...]], ...]:
        """Return each described recording's name, with the description of each of its segments or listed cuts.

        The repr holds no path, and is `()` for a corpus that describes nothing.
        """
        described = []
        for recording in self.recordings:
            items: tuple[Cut, ...] | tuple[Segment, ...] = recording.given or recording.segments
            if any(item.description for item in items):
                described.append((recording.name, tuple(item.description for item in items)))
        return tuple(described)


def cuts_by_recording(cuts: list[Cut]) -> dict[str, list[Cut]]:
    by_recording = defaultdict(list)
    for cut in cuts:
        by_recording[cut.recording].append(cut)
    return by_recording


def annotated_recording(
    name: str, audio: Audio, segments: list[Segment], regions: Spans = (), unknown: Spans = ()
) -> Recording:
    """Check segments against their audio file."""
    audio.read(audio.duration - _LAST_MOMENT_SECONDS)  # An interrupted copy lacks its last moment.
    for segment in segments:
        if segment.start < 0 or segment.end < segment.start:
            raise RecordingError(
                f"{segment.source}: the segment runs from {segment.start:g} s to {segment.end:g} s. "
                "Times must count forward from the start of the recording."
            )
        if segment.end > audio.duration + _OVERSHOOT_SECONDS:
            raise RecordingError(
                f"{segment.source}: the segment ends at {segment.end:.1f} s, but {audio.path} lasts "
                f"{audio.duration:.1f} s. Check that the two files belong together, and that times are in seconds."
            )
    inside = (replace(s, end=audio.duration) if s.end > audio.duration else s for s in segments)
    ordered = sorted({s for s in inside if s.end > s.start}, key=lambda s: (s.start, s.end, s.speaker, s.text))
    return Recording(name, audio, tuple(ordered), regions, unknown=unknown)


def clip_recording(name: str, audio: Audio, segment: Segment) -> Recording:
    """Make `segment` span the file, whatever its times."""
    if audio.duration > LONGEST_CLIP_SECONDS:
        raise RecordingError(
            f"{segment.source}: {audio.path} lasts {audio.duration / 60:.0f} minutes, and a clip of one turn may "
            f"last {LONGEST_CLIP_SECONDS // 60}. Give the times of its segments."
        )
    return Recording(name, audio, (replace(segment, start=0.0, end=audio.duration),), is_clip=True)
