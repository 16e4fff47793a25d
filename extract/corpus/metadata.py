"""`--metadata`: a table by recording and speaker. `person` says who is who; other columns describe the cuts."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path, PurePath

from turnprobe.extract.audio import AUDIO_SUFFIXES
from turnprobe.extract.corpus.names import clean_name, likeness, refuse_lookalikes
from turnprobe.extract.corpus.partition import SPLIT
from turnprobe.extract.corpus.rows import SOURCE, our_columns, plain_name, read_rows
from turnprobe.extract.errors import UserError

PERSON = "person"


@dataclass(frozen=True)
class Metadata:
    columns: list[str]
    rows: dict[tuple[str, str], dict[str, str]]  # by recording, or "" for any, and speaker

    @classmethod
    def read(cls, path: Path, reserved: list[str]) -> "Metadata":
        if (table := read_rows(path)) is None:
            raise UserError(f"{path} has no header with a speaker column. Write it as recording, speaker, person, ….")
        headings, lines = table
        keys = {ours: heading for ours, heading in our_columns(headings).items() if ours in ("audio", "speaker")}
        names = {
            h: plain_name(h) if plain_name(h) in (PERSON, SPLIT) else h
            for h in headings
            if h and h not in keys.values()
        }
        if clash := next((name for name in names.values() if name in reserved), None):
            raise UserError(f"{path}: the cuts already have a column {clash}. Rename it.")
        rows: dict[tuple[str, str], dict[str, str]] = {}
        people: dict[str, str] = {}
        for line in lines:
            recording = PurePath(line.get(keys.get("audio", ""), ""))
            name = recording.stem if recording.suffix.lower() in AUDIO_SUFFIXES else line.get(keys.get("audio", ""), "")
            values = {name: line[heading] for heading, name in names.items()}
            if PERSON in values:
                values[PERSON] = clean_name(values[PERSON])
                people.setdefault(values[PERSON], line[SOURCE])
            if rows.setdefault((name if clean_name(name) else "", clean_name(line[keys["speaker"]])), values) != values:
                raise UserError(f"{line[SOURCE]}: this speaker already has a different row. Keep one of the two.")
        refuse_lookalikes(people)
        return cls(list(names.values()), rows)

    def of(self, recording: str, speaker: str) -> dict[str, str] | None:
        """`speaker` is as annotated. A row may also name them as the cuts do, with the recording first."""
        for key in product((recording, ""), (speaker, f"{recording}:{speaker}")):
            if (row := self.rows.get(key, self._by_likeness.get(tuple(map(likeness, key))))) is not None:
                return row
        return None

    @cached_property
    def _by_likeness(self) -> dict[tuple[str, ...], dict[str, str]]:
        return {tuple(map(likeness, key)): row for key, row in self.rows.items()}
