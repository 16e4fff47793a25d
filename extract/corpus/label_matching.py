"""Finding the cuts that a user's labels are about."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd

from turnprobe.extract.audio import AUDIO_SUFFIXES
from turnprobe.extract.corpus.rows import plain_name
from turnprobe.extract.corpus.text_files import composed
from turnprobe.extract.errors import UserError


def labels_of_cuts(table: pd.DataFrame, cuts: pd.DataFrame, source: str) -> tuple[pd.Series, list[str]]:
    """Return each cut's label or "", and what the table names that is no cut's."""
    key = table.columns[0]
    found = table.assign(match=table[key].map(_matches(table[key], cuts[key], source)))
    given = found[found["label"] != ""].dropna(subset="match")
    given = given.assign(alike=given["label"].str.casefold()).drop_duplicates(["match", "alike"])
    if len(twice := given[given.duplicated("match", keep=False)].sort_values("match", kind="stable")):
        raise UserError(
            f"{source} gives {twice[key].iloc[0]} two labels, {' and '.join(twice['label'][:2])}. Keep one. Labels "
            "that change over time go in the columns recording, start, end and label."
        )
    return cuts[key].map(given.set_index("match")["label"]).fillna(""), list(found[key][found["match"].isna()])


def spans_in_cuts(table: pd.DataFrame, cuts: pd.DataFrame, source: str) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """Return each span in each cut that it meets, with that cut's `number`; the cuts that the table speaks of; and
    the recording of each span that meets none."""
    table = table.reset_index(drop=True)
    starts, ends = (cuts[edge].to_numpy() for edge in ("start", "end"))
    of_recording, speakers = cuts.groupby("recording").indices, cuts["speaker"].map(plain_name).to_numpy()
    matches, pairs, covered = _matches(table["recording"], cuts["recording"], source), [np.empty((0, 2), int)], []
    first, last = (table[edge].to_numpy() for edge in ("start", "end"))
    for (recording, speaker), rows in table.groupby(["recording", "speaker"]).indices.items():
        names = (plain_name(speaker), plain_name(f"{matches.get(recording)}:{speaker}"))
        for number in of_recording.get(matches.get(recording), ()):
            if not speaker or speakers[number] in names:
                inside = rows[(first[rows] < ends[number]) & (last[rows] > starts[number])]
                pairs.append(np.column_stack([inside, np.full(len(inside), number)]))
                covered.append(number)
    rows, numbers = np.concatenate(pairs).T
    strays = table.drop(index=np.unique(rows))
    return table.iloc[rows].assign(number=numbers), np.unique(covered), list(strays["recording"][strays["label"] != ""])


def _matches(written: Iterable[str], names: Iterable[str], source: str) -> dict[str, str]:
    """A file may be written with or without its folders and its ending, in any letter case."""
    known, by_stem = set(names), defaultdict(list)
    for name in sorted(known):
        by_stem[_parts(name)[-1]].append(name)
    matches = {}
    for text in set(written):
        parts = _parts(text)
        alike = [n for n in by_stem.get(parts[-1], ()) if all(map(str.__eq__, _parts(n)[::-1], parts[::-1]))]
        alike = [name for name in alike if name == text] or [n for n in alike if n in text] or alike
        if alike[1:]:
            raise UserError(f"{source}: {text} could be {alike[0]} or {alike[1]}. Write it with its folder.")
        if alike:
            matches[text] = alike[0]
    return matches


def _parts(name: str) -> tuple[str, ...]:
    path = PureWindowsPath(composed(name).casefold())
    return (*path.parts[:-1], path.stem if path.suffix in AUDIO_SUFFIXES else path.name)
