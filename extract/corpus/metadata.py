"""`--metadata`: a table by recording and speaker. `person` says who is who; other columns describe the cuts."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePath

from turnprobe.extract.audio import AUDIO_SUFFIXES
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
        for line in lines:
            recording = PurePath(line.get(keys.get("audio", ""), ""))
            name = recording.stem if recording.suffix.lower() in AUDIO_SUFFIXES else line.get(keys.get("audio", ""), "")
            values = {name: line[heading] for heading, name in names.items()}
            if rows.setdefault((name, line[keys["speaker"]]), values) != values:
                raise UserError(f"{line[SOURCE]}: this speaker already has a different row. Keep one of the two.")
        return cls(list(names.values()), rows)

    def of(self, recording: str, speaker: str) -> dict[str, str] | None:
        """`speaker` is as annotated. A row may also name them as the cuts do, with the recording first."""
        keys = product((recording, ""), (speaker, f"{recording}:{speaker}"))
        return next((self.rows[key] for key in keys if key in self.rows), None)
