"""Praat's TextGrid, long or short.

Praat decodes the file, but does not parse it: after an interval of no length, which aligners write, it drops the next.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from turnprobe.extract.corpus.audio_index import Annotation, Library
from turnprobe.extract.corpus.formats import turn_files
from turnprobe.extract.corpus.model import Corpus
from turnprobe.extract.corpus.text_files import composed, parsing
from turnprobe.extract.corpus.tiers import Tier, speech_segments
from turnprobe.extract.errors import UserError

# To Praat, only quoted text and numbers that stand by themselves count. All else is a comment.
_VALUE = re.compile(r'("[^"]*(?:""[^"]*)*"|(?<![^\s=])[-+]?\.?\d\S*)|!.*')
_DECODING = "form Read\ntext path\nendform\ntext$ = readFile$ (path$)"


def textgrid_tiers(path: Path) -> list[Tier]:
    from parselmouth import praat

    with parsing(path, "a TextGrid"):
        text = praat.run(_DECODING, str(path.absolute()), return_variables=True)[1]["text$"]
        values = iter(filter(None, _VALUE.findall(composed(text))))
        if not next(values, "").startswith('"ooTextFile') or "TextGrid" not in next(values, ""):
            raise UserError(f"{path} is not a TextGrid saved as text. In Praat, use 'Save as text file'.")
        try:
            _, _, count = (float(next(values)) for _ in range(3))
            tiers = [_tier(values) for _ in range(int(count))]
        except (StopIteration, RuntimeError) as error:
            raise UserError(f"{path} ends before its last tier does. Save it again.") from error
        if next(values, None):
            raise UserError(
                f"{path} holds more intervals or tiers than its counts say. Correct those, or save it again."
            )
    return [tier for tier in tiers if tier]


def _tier(values: Iterator[str]) -> Tier | None:
    """Read one tier. Return None for a tier of points."""
    kind, name = _text(next(values)), _text(next(values))
    _, _, count = (float(next(values)) for _ in range(3))
    if kind != "IntervalTier":
        for _ in range(2 * int(count)):
            next(values)
        return None
    entries = [(float(next(values)), float(next(values)), _text(next(values))) for _ in range(int(count))]
    return Tier(name, [(start, end, text) for start, end, text in entries if text])


def _text(value: str) -> str:
    if not value.startswith('"'):
        raise ValueError(f"{value} stands where text should")
    return value[1:-1].replace('""', '"').strip()


def read_textgrids(paths: list[Path], library: Library) -> Corpus:
    grids = {path: textgrid_tiers(path) for path in paths}
    if all(map(turn_files.holds_turns, grids.values())):
        return turn_files.from_textgrids(grids, library)
    annotations = (
        Annotation(path, (composed(path.stem),), *speech_segments(path, tiers, library))
        for path, tiers in grids.items()
    )
    return Corpus("TextGrid", library.pair(annotations))
