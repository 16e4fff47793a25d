"""Who is who in a corpus, and whose speech is wanted."""

from collections.abc import Callable

from turnprobe.extract.corpus.metadata import PERSON, Metadata
from turnprobe.extract.corpus.model import Findings, Recording, Segment
from turnprobe.extract.corpus.names import refuse_lookalikes
from turnprobe.extract.errors import UserError


class Speakers:
    """Checks `--metadata`, `--target` and `--speakers` against the recordings, and notes its decisions in `findings`.

    `local` names stand for someone else in each recording.
    """

    def __init__(
        self,
        recordings: list[Recording],
        local: set[str],
        metadata: Metadata | None,
        target: str | None,
        listed: tuple[str, ...] | None,
        findings: Findings,
    ) -> None:
        self._local, self._metadata, self._decisions = local, metadata, findings.decisions
        if metadata:
            self._check_metadata(recordings, metadata)
        self._is_target = self._target_test(recordings, target)
        self._listed = None if listed is None else set(listed)
        if self._listed is not None:
            self._check_listed(recordings, self._listed)

    def described(self, recording: Recording, speaker: str) -> dict[str, str]:
        """Return the speaker's row of the metadata, which may be empty."""
        return (self._metadata and self._metadata.of(recording.name, speaker)) or {}

    def person(self, recording: Recording, speaker: str) -> str:
        named = self.described(recording, speaker).get(PERSON)
        return named or (f"{recording.name}:{speaker}" if speaker in self._local else speaker)

    def is_wanted(self, recording: Recording, segment: Segment) -> bool:
        names = (segment.speaker, self.person(recording, segment.speaker))
        return self._is_target(segment) and (self._listed is None or not self._listed.isdisjoint(names))

    def _check_metadata(self, recordings: list[Recording], metadata: Metadata) -> None:
        voices = sorted({(recording.name, s.speaker) for recording in recordings for s in recording.segments})
        lacking = [f"{speaker} in {name}" for name, speaker in voices if metadata.of(name, speaker) is None]
        if lacking and len(lacking) == len(voices):
            raise UserError(f"--metadata fits no speaker, such as {lacking[0]}. Check its names.")
        if lacking:
            self._decisions.append(f"Warning: --metadata has no row for {len(lacking)} speakers, such as {lacking[0]}.")
        if PERSON in metadata.columns:
            casts = ((r, name) for r in recordings for name in dict.fromkeys(s.speaker for s in r.segments))
            refuse_lookalikes({self.person(recording, name): "with --metadata" for recording, name in casts})
            self._decisions.append("Where --metadata names a person, that decides who is who.")

    def _target_test(self, recordings: list[Recording], target: str | None) -> Callable[[Segment], bool]:
        if target is None:
            return lambda segment: True
        sides = {(segment.speaker, segment.channel) for recording in recordings for segment in recording.segments}
        names = {speaker for speaker, _ in sides}
        if chosen := {target} & names or {name for name in names if name.casefold() == target.casefold()}:
            self._decisions.append(f"Cuts come only from the speaker {', '.join(sorted(chosen))}.")
            return lambda segment: segment.speaker in chosen
        number = target.removeprefix("channel:")
        if number in {str(channel) for _, channel in sides}:
            self._decisions.append(f"Cuts come only from channel {number}, counting from 0.")
            return lambda segment: segment.channel == int(number)
        raise UserError(
            f"--target {target} is neither a speaker ({', '.join(sorted(names)[:8])}) nor a channel "
            f"({', '.join(sorted({str(channel) for _, channel in sides}))}) of this corpus."
        )

    def _check_listed(self, recordings: list[Recording], listed: set[str]) -> None:
        present = {name for r in recordings for s in r.segments for name in (s.speaker, self.person(r, s.speaker))}
        if absent := sorted(listed - present):
            if len(absent) == len(listed):
                raise UserError(
                    f"--speakers names nobody in this corpus: it has {absent[0]!r}, and the corpus has names such as "
                    f"{min(present, default='')!r}. Write one name a line, as `turnprobe cuts` gives them."
                )
            self._decisions.append(
                f"Warning: the corpus lacks {len(absent)} of the names in --speakers, such as {absent[0]!r}."
            )
