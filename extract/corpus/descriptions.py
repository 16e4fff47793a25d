"""What a corpus says of a segment or its speaker beyond times and text. It reaches the table of cuts as text."""

from collections.abc import Iterable

from turnprobe.extract.corpus.metadata import PERSON
from turnprobe.extract.corpus.model import CUT_COLUMNS, Description, Findings
from turnprobe.extract.corpus.partition import SPLIT
from turnprobe.extract.corpus.rows import Row, plain_name, unescaped

RESERVED_COLUMNS = [*CUT_COLUMNS, "frames", "audio", "row"]

_PREFIX = "corpus_"


def column_names(headings: Iterable[str]) -> dict[str, str]:
    """Return the cuts' column for each heading: the heading itself, with a prefix where that is taken.

    Names are compared as a table's reader compares them, so that a listing of the cuts can be read back.
    """
    taken = {*RESERVED_COLUMNS, SPLIT}
    names: dict[str, str] = {}
    for heading in filter(None, headings):
        name = unescaped(heading)
        while plain_name(name) in taken or name in names.values():
            name = _PREFIX + name
        names[heading] = name
        taken.add(plain_name(name) or name)
    return names


def description_of(row: Row, names: dict[str, str]) -> Description:
    return tuple((name, row[heading]) for heading, name in names.items())


def note_unused_person(headings: Iterable[str], findings: Findings) -> None:
    """In `--metadata` this column decides who is who, so someone may expect the same of it here."""
    note = f"The corpus's {PERSON} column only describes the cuts. To say who is who, give it in --metadata."
    if PERSON in map(plain_name, headings):
        findings.decide(note)
