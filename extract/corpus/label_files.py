"""Reading a user's labels from a table, or from a tier of a corpus's TextGrid and ELAN files."""

from pathlib import Path

import pandas as pd

from turnprobe.extract.corpus.audio_index import Library
from turnprobe.extract.corpus.formats.elan import elan_tiers
from turnprobe.extract.corpus.formats.textgrid import textgrid_tiers
from turnprobe.extract.corpus.model import Findings
from turnprobe.extract.corpus.rows import SOURCE, Row, our_columns, plain_name, read_rows, seconds_per_unit
from turnprobe.extract.corpus.text_files import parse_seconds
from turnprobe.extract.corpus.tiers import Tier
from turnprobe.extract.errors import UserError

SPAN_COLUMNS = ["recording", "speaker", "start", "end", "label"]  # A span with no speaker is anyone's.

_FORMS = "Give it the columns cut or audio, and label; or recording, start, end and label."


def read_label_table(path: Path) -> pd.DataFrame:
    """Return SPAN_COLUMNS; or for labels of whole cuts, `cut` or `recording`, and `label`."""
    headings, rows = next(filter(None, (read_rows(path, name) for name in ("label", "cut", "audio"))), ([], []))
    plain, columns = {plain_name(heading): heading for heading in headings if heading}, our_columns(headings)
    key = plain.get("cut") or columns.get("audio")
    if not key or not rows:
        raise UserError(f"{path} {'has no rows' if key else 'has no header that says what is labelled'}. {_FORMS}")
    others = [heading for heading in plain.values() if heading not in (key, *columns.values())]
    if "label" not in plain and len(others) != 1:
        raise UserError(f"{path} has no column label. Give that name to one of {', '.join(others or headings)}.")
    labels = [row[plain.get("label") or others[0]] for row in rows]
    if "cut" in plain or not {"start", "end"} & set(columns):
        return pd.DataFrame({"cut" if "cut" in plain else "recording": [row[key] for row in rows], "label": labels})
    if "start" not in columns or not {"end", "duration"} & set(columns):
        raise UserError(f"{path} has only one of start and end. {_FORMS}")
    spans = (
        (row[key], row[columns["speaker"]] if "speaker" in columns else "", *_times(row, columns), label)
        for row, label in zip(rows, labels, strict=True)
    )
    return pd.DataFrame(spans, columns=SPAN_COLUMNS)


def _times(row: Row, columns: dict[str, str]) -> tuple[float, float]:
    start, second = (
        parse_seconds(row[heading], row[SOURCE]) * seconds_per_unit(heading)
        for heading in (columns["start"], columns.get("end") or columns["duration"])
    )
    end = second if "end" in columns else start + second
    if not 0 <= start <= end:
        raise UserError(f"{row[SOURCE]}: the span runs from {start:g} s to {end:g} s. Times must count forward from 0.")
    return round(start, 6), round(end, 6)


def read_tier(folder: Path, name: str) -> pd.DataFrame:
    """Return SPAN_COLUMNS. Each file with the tier also gets an empty span, which says that it was annotated."""
    library, spans, seen = Library(folder, Findings()), [], set[str]()
    for path in (path for path in library.files if path.suffix.lower() in (".textgrid", ".eaf")):
        recording = path.relative_to(folder).with_suffix("").as_posix()
        if path.suffix.lower() == ".textgrid":
            tiers = textgrid_tiers(path)
        else:
            names, tiers = elan_tiers(path, library)
            recording = recording if library.has_audio_for(names[0]) else names[:2][-1]
        seen.update(tier.name for tier in tiers)
        exact = [(tier, "") for tier in tiers if plain_name(tier.name) == plain_name(name)]
        for tier, speaker in exact or [(tier, owner) for tier in tiers if (owner := _owner(tier, name))]:
            spans += [(recording, speaker, *entry) for entry in [(0.0, 0.0, ""), *tier.entries]]
    if not spans:
        choices = f"Choose from {', '.join(sorted(seen)[:30])}." if seen else "It has no TextGrid or ELAN file."
        raise UserError(f"{folder} has no tier of intervals named {name}. {choices}")
    return pd.DataFrame(spans, columns=SPAN_COLUMNS)


def _owner(tier: Tier, name: str) -> str:
    """Return whose tier this is, if it is named as in "A - phones" or "phones@A"."""
    whole, wanted = plain_name(tier.name), plain_name(name)
    rest = whole.removesuffix(f"_{wanted}") if whole.endswith(f"_{wanted}") else whole.removeprefix(f"{wanted}_")
    return "" if rest == whole else tier.participant or rest
