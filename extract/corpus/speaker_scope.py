"""Whether a speaker's name means one person everywhere, or someone else in each recording."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from turnprobe.extract.corpus.model import Corpus
from turnprobe.extract.corpus.names import clean_name, refuse_lookalikes
from turnprobe.extract.corpus.rows import our_columns, read_rows
from turnprobe.extract.corpus.text_files import numbered_lines
from turnprobe.extract.errors import UserError

Scope = Literal["auto", "recording", "corpus"]

_ROLE = (
    "agent|caller|callee|customer|client|user|system|assistant|bot|operator|advisor|rep|left|right|host|guest|"
    "interviewer|interviewee|doctor|patient|clinician|therapist|teacher|tutor|student|child|adult|mother|father|"
    "male|female|moderator|participant|subject|person|unknown|other|speaker|spkr|spk|sp|talker|channel|ch|side|spreker|"
    "sprecher|locuteur|chi|mot|fat|inv|par|exp|in|out|rx|tx"
)
ROLE_NAME = re.compile(_ROLE, re.IGNORECASE)
_COUNTED_NAME = re.compile(
    rf"(({_ROLE})[ _-]?)?[a-z]|(({_ROLE}|[spmf])[ _-]?)?\d{{1,2}}|({_ROLE})[ _-]?0\d\d|"
    r"[a-z]{2}\d|\d{1,3}[ _-]?[mf]|\d[a-z]|channel \d+ .+|(?-i:KCHI|OCH|FEM|MAL|[FMC][AHX][NF])",  # as in FA1 and 001-M
    re.IGNORECASE,
)
_SPARE_LABELS = 2
# Those who take call after call, unlike whoever they talk to.
_RECURRING_ROLE = re.compile(
    r"(agent|system|assistant|bot|operator|advisor|rep|host|interviewer|doctor|clinician|therapist|teacher|tutor|"
    r"moderator|inv|exp)([ _-]?\d{1,2})?",
    re.IGNORECASE,
)


def is_label(name: str) -> bool:
    """Tell a role or a numbered label from a name of someone's own."""
    return bool(ROLE_NAME.fullmatch(name) or _COUNTED_NAME.fullmatch(name))


def local_names(corpus: Corpus, scope: Scope) -> tuple[set[str], str]:
    """Return the names that stand for a different person in each recording, and a sentence that says so."""
    casts = [{*recording.sides, *(s.speaker for s in recording.segments)} for recording in corpus.recordings]
    names = set().union(*casts)
    if scope != "auto":
        local = names if scope == "recording" else set()
    elif corpus.names_are_people or all(recording.is_clip for recording in corpus.recordings):
        local = set()
    else:
        counted = {name for name in names if _COUNTED_NAME.fullmatch(name)}
        # Labels that restart in each recording are few. spk01 to spk40, two to a call, are forty people.
        restarts = len(counted) <= max(len(cast & counted) for cast in casts) + _SPARE_LABELS
        local = {name for name in names if ROLE_NAME.fullmatch(name)} | (counted if restarts else set())

    sources = [{segment.speaker: segment.source for segment in recording.segments} for recording in corpus.recordings]
    for in_recording in sources:
        refuse_lookalikes(in_recording)
    if not corpus.lacks_speakers:
        refuse_lookalikes({name: source for some in sources for name, source in some.items() if name not in local})

    examples = ", ".join(sorted(local or names)[:3])
    if not local:
        decision = f"Speaker scope is corpus: names such as {examples} mean one person everywhere."
    elif local == names:
        decision = f"Speaker scope is recording: names such as {examples} mean someone else in each recording."
    else:
        decision = f"Speaker scope is recording for names such as {examples}, and corpus for the other names."
    return local, decision + (" --speaker-scope overrules this." if scope == "auto" else "")


def recurring_roles(recordings: Iterable[str], speakers: Iterable[str]) -> list[str]:
    """Return the role of each speaker who was named afresh in each recording but may be one person, or else ""."""
    pairs = list(zip(recordings, speakers, strict=True))
    roles = {}
    for recording, speaker in set(pairs):
        name = speaker.removeprefix(f"{recording}:")
        if name != speaker and (match := _RECURRING_ROLE.fullmatch(name)):
            roles[speaker] = match[1].lower()
    counts = Counter(roles.values())
    return [role if counts[role := roles.get(speaker, "")] > 1 else "" for _, speaker in pairs]


def read_speakers(path: Path) -> tuple[str, ...]:
    """Read `--speakers`: a name a line, or a table with a speaker column."""
    if table := read_rows(path):
        names = {row[our_columns(table[0])["speaker"]] for row in table[1]}
    else:
        lines = [line.strip('",;') for _, line in numbered_lines(path)]
        names = set(lines[bool(lines and our_columns(lines[:1]).get("speaker")) :])
    names = set(map(clean_name, names))
    if not names - {""}:
        raise UserError(f"{path} names no speaker. Write one name a line.")
    return tuple(sorted(names - {""}))
