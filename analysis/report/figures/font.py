"""A quick copy of matplotlib's font. Each PDF embeds a part of its font, and parsing all of it would take longest."""

import tempfile
from functools import cache
from pathlib import Path

from fontTools import subset
from matplotlib import font_manager

_WHOLE, _LATIN = "DejaVu Sans", "DejaVu Sans Latin"


@cache
def font_families() -> list[str]:
    """Return the copy, and then the whole font, for a name in another script."""
    options = subset.Options(legacy_kern=True, glyph_names=True, notdef_outline=True)
    options.drop_tables += ["GPOS", "GSUB", "GDEF", "MATH", "FFTM"]
    font, subsetter = subset.load_font(font_manager.findfont(_WHOLE), options), subset.Subsetter(options)
    subsetter.populate(unicodes=[*range(0x20, 0x100), *map(ord, "−–…")])
    subsetter.subset(font)
    font.save(path := Path(_folder().name) / "latin.ttf")
    entry = font_manager.FontEntry(fname=str(path), name=_LATIN, weight=400, size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return [_LATIN, _WHOLE]


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()  # Held here, it lasts as long as the process.
