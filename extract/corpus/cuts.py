"""From a corpus to the table of its cuts."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from statistics import median
from typing import Literal, TypeVar

import pandas as pd

from turnprobe.extract.cache.layout import ASR, TURNS
from turnprobe.extract.corpus import snapping, tails
from turnprobe.extract.corpus.channels import assign_channels, has_channel_per_speaker
from turnprobe.extract.corpus.conversation import Conversations
from turnprobe.extract.corpus.metadata import Metadata
from turnprobe.extract.corpus.model import CUT_COLUMNS, Corpus, Cut, Findings, Recording, Segment, cuts_by_recording
from turnprobe.extract.corpus.naming import safe_name, spread, timed_label, whole_ms
from turnprobe.extract.corpus.partition import SPLIT, complete_splits, parse_split
from turnprobe.extract.corpus.rows import plain_name
from turnprobe.extract.corpus.speaker_scope import Scope, local_names
from turnprobe.extract.corpus.speakers import Speakers
from turnprobe.extract.corpus.turns import BESIDE_THE_UNKNOWN, Turn, TurnRules, build_turns
from turnprobe.extract.corpus.unannotated import find_segments
from turnprobe.extract.corpus.utterances import utterances
from turnprobe.extract.corpus.whole_turns import speech_of_clip, with_pauses, without_end
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import frame_at, rng_for
from turnprobe.extract.parallel import Progress, no_progress

Snap = Literal["auto", "on", "off"]
Result = TypeVar("Result")

LONGEST_KEPT_SECONDS = (5.0, 15.0)

_ENDS_SAMPLED = 60
_SUSPICIOUS_SPEAKERS = 50


@dataclass(frozen=True)
class CutSettings:
    rules: TurnRules = field(default_factory=TurnRules)
    speaker_scope: Scope = "auto"
    snap: Snap = "auto"
    target: str | None = None
    limit: int | None = None
    task: str = TURNS
    speakers: tuple[str, ...] | None = None
    longest: float = 60.0  # seconds of an utterance

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise UserError(f"--limit is {self.limit}. Give the number of cuts to take, 1 or more.")
        if not self.longest > 0:
            raise UserError(f"--longest is {self.longest}. Give the seconds that an utterance may last.")


def cut_table(cuts: list[Cut], metadata: Metadata | None = None) -> pd.DataFrame:
    """Return CUT_COLUMNS, then the corpus's other columns and those of `metadata` as text, then any split."""
    table = pd.DataFrame([[getattr(cut, column) for column in CUT_COLUMNS] for cut in cuts], columns=CUT_COLUMNS)
    from_corpus = pd.DataFrame([dict(cut.description) for cut in cuts]).fillna("").astype(str)
    overruled = {plain_name(column) or column for column in metadata.columns} if metadata else set()
    for column in from_corpus.columns:
        if (plain_name(column) or column) not in overruled:
            table[column] = from_corpus[column]
    if metadata:
        described = [metadata.of(cut.recording, cut.label) or {} for cut in cuts]
        table = table.join(pd.DataFrame(described, columns=metadata.columns).fillna("").astype(str))
    return table.assign(**{SPLIT: [cut.split for cut in cuts]}) if cuts and cuts[0].split else table


def pause_table(cuts: list[Cut]) -> pd.DataFrame:
    rows = [(cut.cut, start, end) for cut in cuts for start, end in cut.pauses]
    return pd.DataFrame(rows, columns=["cut", "start", "end"]).astype({"cut": str, "start": float, "end": float})


@dataclass
class Cutter:
    """Takes a corpus through channels, snapping and turns, and notes its decisions in `findings`."""

    corpus: Corpus
    settings: CutSettings
    findings: Findings
    jobs: int = 1
    progress: Progress = no_progress
    metadata: Metadata | None = None

    def cuts(self, decode: bool) -> list[Cut]:
        """Return the cuts by recording and time. With `decode`, each has been read once without a fault."""
        local, decision = local_names(self.corpus, self.settings.speaker_scope)
        if not self.corpus.lacks_speakers:
            self.findings.decisions.append(decision)
        recordings = [placed for _, placed in self._each(_placed, self.corpus.recordings, "reading channels")]
        self._speakers = Speakers(
            recordings, local, self.metadata, self.settings.target, self.settings.speakers, self.findings
        )
        self._heard = {recording.name: recording for recording in recordings if self.settings.task != TURNS}
        self._apart: list[Recording] = []  # annotated, with a channel for each speaker
        if self.settings.task != TURNS:
            cuts, unread = self._utterance_cuts(recordings), recordings
        else:
            unread = [r for r in recordings if r.segments and not r.is_clip and not r.given]
            listed = [recording for recording in recordings if recording.given]
            clips = [r for r in recordings if r.is_clip and self._speakers.is_wanted(r, r.segments[0])]
            cuts = self._conversation_cuts(unread) + self._clip_cuts(clips) + self._listed_cuts(listed, decode)
        if self.settings.limit:
            cuts = spread(cuts, lambda cut: (cut.speaker, cut.cut))
        cuts = self._readable(self._with_silent_tails(cuts), unread if decode else [])
        if (
            len(cuts) >= _SUSPICIOUS_SPEAKERS
            and len({cut.speaker for cut in cuts}) == len(cuts)
            and not (self.settings.limit or self.corpus.lacks_speakers)
        ):
            self.findings.decisions.append(
                "Warning: no speaker has two cuts. If the names are placeholders, splits cannot keep people apart."
            )
        return sorted(cuts, key=lambda cut: (cut.recording, min(cut.end, cut.turn_end), cut.speaker))

    def conversations(self) -> Conversations:
        """Return the speech from which `cuts` took its turns."""
        kept = [recording for name, recording in self._heard.items() if name not in self.findings.skipped]
        return Conversations(kept, self._speakers)

    def _with_silent_tails(self, cuts: list[Cut]) -> list[Cut]:
        """Listen to as many tails as the limit needs, and leave out the turns whose speaker goes on."""
        caught: set[str] = set()
        listened = checked = 0
        while batch := cuts[listened : (self.settings.limit or len(cuts)) + len(caught)]:
            listened += len(batch)
            by_recording = cuts_by_recording(batch)
            used = [recording for recording in self._apart if recording.name in by_recording]
            for recording, going_on in self._each(partial(_going_on, by_recording), used, "checking tails"):
                caught.update(going_on)
                checked += len(by_recording[recording.name])
        tails.refuse_if_many([cut for cut in cuts if cut.cut in caught], checked)
        self.findings.left_out[tails.STILL_SPEAKING] += len(caught)
        return [cut for cut in cuts if cut.cut not in caught]

    def _readable(self, cuts: list[Cut], recordings: list[Recording]) -> list[Cut]:
        """Take cuts up to the limit, decode those in `recordings`, and replace any whose recording is skipped."""
        while True:
            skipped = set(self.findings.skipped)
            chosen = [cut for cut in cuts if cut.recording not in skipped][: self.settings.limit]
            by_recording = cuts_by_recording(chosen)
            used = [recording for recording in recordings if recording.name in by_recording]
            passed = list(self._each(partial(_decode, by_recording), used, "checking audio"))
            if len(passed) == len(used):
                return chosen
            recordings = recordings if self.settings.limit else []

    def _utterance_cuts(self, recordings: list[Recording]) -> list[Cut]:
        """Split before any limit is taken, so that a speaker's part does not depend on it."""
        cuts, for_asr = [], self.settings.task == ASR
        found = utterances(self.corpus, recordings, self.settings.longest, for_asr, self.findings)
        for recording, segment, cut in found:
            if self._speakers.is_wanted(recording, segment):
                described = self._speakers.described(recording, segment.speaker)
                split = parse_split(described[SPLIT], "--metadata") if for_asr and described.get(SPLIT) else cut.split
                cuts.append(replace(cut, speaker=self._speakers.person(recording, cut.speaker), split=split))
        if not for_asr:
            return [replace(cut, split="") for cut in cuts]
        if any(cut.split for cut in cuts):
            self.findings.decisions.append(
                "The corpus's own split is used. Any part that it lacks is drawn by speaker."
            )
        splits = complete_splits([cut.speaker for cut in cuts], [cut.split for cut in cuts])
        return [replace(cut, split=split) for cut, split in zip(cuts, splits, strict=True)]

    def _conversation_cuts(self, recordings: list[Recording]) -> list[Cut]:
        if not recordings:
            return []
        apart = [recording for recording in recordings if has_channel_per_speaker(recording)]
        if len(apart) < len(recordings):  # Among mixed recordings, one with a single speaker is just a quiet one.
            apart = [recording for recording in apart if recording.audio.channels > 1]
        self.findings.decisions.append(
            f"Recordings with a channel per speaker: {len(apart)}. Mixed: {len(recordings) - len(apart)}."
        )
        annotated = [recording for recording in recordings if not recording.sides]
        self._apart = apart = [recording for recording in apart if not recording.sides]
        late = annotated if self.settings.snap == "on" else apart if self._runs_late(apart) else []
        snapped = {before.name: after for before, after in self._each(snapping.snap, late, "trimming segments")}

        cuts: list[Cut] = []
        for recording in recordings:
            trimmed, unheard = snapped.get(recording.name, (recording, set()))
            self._heard[recording.name] = trimmed
            cuts += self._cuts_of(trimmed, self._turns(trimmed), unheard)
        return cuts

    def _clip_cuts(self, clips: list[Recording]) -> list[Cut]:
        """Run the VAD on as many clips as the limit needs."""
        waiting = spread(clips, lambda clip: (self._speakers.person(clip, clip.segments[0].speaker), clip.name))
        cuts: list[Cut] = []
        while waiting and (wanted := (self.settings.limit or len(clips)) - len(cuts)):
            batch, waiting = waiting[:wanted], waiting[wanted:]
            for clip, segments in self._each(speech_of_clip, batch, "finding speech"):
                self._heard[clip.name] = replace(clip, segments=tuple(segments))
                end = min(clip.audio.duration, clip.silences[-1][1] if clip.silences else math.inf)
                turns = build_turns(segments, end, self.settings.rules, whole=True)
                self.findings.left_out["held no speech"] += not turns
                found = self._cuts_of(clip, turns, set())
                cuts += map(without_end, found) if clip.is_incomplete else found
        return cuts

    def _listed_cuts(self, recordings: list[Recording], decode: bool) -> list[Cut]:
        """Take cuts as they stand. Their listing has no pauses, so extraction finds those with the VAD."""
        cuts: dict[str, Cut] = {}
        for recording, listed in self._each(
            with_pauses if decode else attrgetter("given"), recordings, "finding pauses"
        ):
            turns = (Segment(cut.speaker, cut.start, cut.turn_end, cut.channel, cut.text) for cut in listed)
            self._heard[recording.name] = replace(recording, segments=tuple(turns))
            for cut in listed:
                if not self._speakers.is_wanted(recording, Segment(cut.speaker, 0, 0, cut.channel)):
                    continue
                name = safe_name(cut.cut)
                if not name or name in cuts:
                    name = safe_name(timed_label(cut.recording, cut.speaker, cut.turn_end))
                cuts[name] = replace(cut, cut=name, speaker=self._speakers.person(recording, cut.speaker))
        return list(cuts.values())

    def _turns(self, recording: Recording) -> list[Turn]:
        turns = []
        for start, end in recording.regions or [(0.0, recording.audio.duration)]:
            inside = (
                s if start <= s.start and s.end <= end else replace(s, start=max(s.start, start), end=min(s.end, end))
                for s in recording.segments
                if s.end > start and s.start < end
            )
            turns += build_turns(inside, min(end, recording.audio.duration), self.settings.rules)
        return turns

    def _cuts_of(self, recording: Recording, turns: list[Turn], unheard: set[Segment]) -> Iterator[Cut]:
        for turn in turns:
            last = turn.segments[-1]
            if not self._speakers.is_wanted(recording, last):
                continue
            label = recording.name if recording.is_clip else timed_label(recording.name, turn.speaker, turn.end)
            name = safe_name(label)
            start, end = round(_kept_from(turn, name), 3), whole_ms(turn.tail_end)
            reason = turn.left_out
            if not reason and last in unheard:
                reason = "ended in a segment where the VAD heard no speech"
            if not reason and any(first < turn.settled and start < final for first, final in recording.unknown):
                reason = BESIDE_THE_UNKNOWN
            if not reason and frame_at(end - start) < 1:
                reason = "lasted less than a frame"
            if reason:
                self.findings.left_out[reason] += 1
                continue
            yield Cut(
                cut=name,
                recording=recording.name,
                channel=last.channel or 0,
                speaker=self._speakers.person(recording, turn.speaker),
                start=start,
                turn_end=min(round(turn.end, 3), end),
                end=end,
                text=" ".join(segment.text for segment in turn.segments if segment.text and segment.end > start),
                pauses=tuple(pause for pause in turn.pauses() if pause[0] > start),
                label=turn.speaker,
                description=max(reversed(turn.segments), key=attrgetter("end")).description,
            )

    def _runs_late(self, recordings: list[Recording]) -> bool:
        if self.settings.snap == "off" or not recordings:
            return False
        ends = defaultdict(list)
        candidates = [(r.name, t.segments[-1]) for r in recordings for t in self._turns(r) if not t.left_out]
        for index in rng_for("ends").permutation(len(candidates))[:_ENDS_SAMPLED]:
            ends[candidates[index][0]].append(candidates[index][1])
        sampled = [recording for recording in recordings if recording.name in ends]
        measured = self._each(lambda r: [snapping.lateness(r, end) for end in ends[r.name]], sampled, "checking ends")
        offsets = [offset for _, of_recording in measured for offset in of_recording]
        heard = [offset for offset in offsets if offset is not None]
        if len(heard) <= len(offsets) / 2:
            self.findings.decisions.append("Silero VAD hears too little speech to check the annotated times.")
            return False

        offset = median(heard)
        late = offset > snapping.TOLERANCE_SECONDS
        self.findings.decisions.append(
            f"Annotated turns end a median {abs(offset):.2f} s {'after' if offset > 0 else 'before'} the speech that "
            f"Silero VAD hears, so segments are {'trimmed to that speech' if late else 'taken as they stand'}. "
            "--snap overrules this."
        )
        return late

    def _each(
        self, work: Callable[[Recording], Result], recordings: Sequence[Recording], title: str
    ) -> Iterator[tuple[Recording, Result]]:
        """Run `work` on threads, which decoding and the VAD leave free, and guard each recording."""
        pool = ThreadPoolExecutor(self.jobs)
        try:
            futures: list[Future[Result]] = [pool.submit(work, recording) for recording in recordings]
            with self.progress(title, len(recordings)) as advance:
                for recording, future in zip(recordings, futures, strict=True):
                    with self.findings.guard(recording.name):
                        yield recording, future.result()
                    advance(1)
        finally:
            pool.shutdown(cancel_futures=True)


def _kept_from(turn: Turn, name: str) -> float:
    """A fixed cap would put every long turn's end at the same position."""
    if turn.end - turn.start <= LONGEST_KEPT_SECONDS[0]:
        return turn.start
    return max(turn.start, turn.end - rng_for("kept", name).uniform(*LONGEST_KEPT_SECONDS))


def _placed(recording: Recording) -> Recording:
    return recording if recording.given else find_segments(recording) if recording.sides else assign_channels(recording)


def _going_on(cuts: dict[str, list[Cut]], recording: Recording) -> list[str]:
    return [cut.cut for cut in cuts[recording.name] if tails.speaker_goes_on(recording.audio, cut)]


def _decode(cuts: dict[str, list[Cut]], recording: Recording) -> None:
    for cut in cuts[recording.name]:
        recording.audio.read(cut.start, cut.end)
