"""The one place where speakers' names are cleaned and checked, whether they come from annotations or metadata."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from turnprobe.extract.errors import UserError

# How R, pandas, SQL, JavaScript and Excel write an empty cell. Their case matters: Na and Nan are names.
_EMPTY_CELLS = frozenset({"", "NA", "<NA>", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "NULL", "null", "undefined"})
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")


def clean_name(written: str) -> str:
    """Return the name without stray spaces, or "" if it stands for an empty cell."""
    name = " ".join(_INVISIBLE.sub("", written).split())
    return "" if name in _EMPTY_CELLS else name


@lru_cache(maxsize=4096)
def likeness(name: str) -> str:
    """Return what names that are probably one person's have in common."""
    return unicodedata.normalize("NFKC", clean_name(name)).casefold().rstrip(".")


def refuse_lookalikes(sources: Mapping[str, str]) -> None:
    """Taking Bob and bob for two people would invent turns, and put one voice on both sides of a split."""
    spellings: dict[str, str] = {}
    for name, source in sources.items():
        if (first := spellings.setdefault(likeness(name), name)) != name:
            raise UserError(
                f"{source}: the speaker {name!r} is spelled almost like {first!r} ({sources[first]}). "
                "Spell them alike if they are one person, and less alike if they are two."
            )
