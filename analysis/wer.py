"""The one text normaliser, and word errors."""

import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np
from rapidfuzz.distance import Levenshtein

from turnprobe.extract.frames import Ints

_MARK = re.compile(r"(<[^<>]*>|\[[^\[\]]*\])")
# Thai, Lao, Myanmar, Khmer, kana and Han, which put no spaces between words.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff])"
)
_APOSTROPHES = str.maketrans(dict.fromkeys("\u2019\u02bc\u2018`", "'"))


def normalise(text: str, keep: Collection[str] = ()) -> str:
    """Return lower-case words without punctuation, and without `<…>` and `[…]` marks other than those to `keep`."""
    pieces = _MARK.split(unicodedata.normalize("NFKC", text).translate(_APOSTROPHES).lower())
    words: list[str] = []
    for place, piece in enumerate(pieces):
        is_mark = place % 2 == 1
        if is_mark and piece in keep:
            words.append(piece)
        elif not is_mark:
            spaced = "".join(char if char == "'" or unicodedata.category(char)[0] in "LMN" else " " for char in piece)
            words += filter(None, (word.strip("'") for word in spaced.split()))
    return " ".join(words)


def is_scored_by_character(texts: Iterable[str]) -> bool:
    return any(map(_UNSPACED.search, texts))


def _scored_words(text: str, keep: Collection[str]) -> list[str]:
    """In a script without spaces, each character counts as a word."""
    return _UNSPACED.sub(r" \1 ", normalise(text, keep)).split()


def word_errors(references: Iterable[str], hypotheses: Iterable[str], keep: Collection[str] = ()) -> tuple[Ints, Ints]:
    """Return each utterance's substitutions, insertions and deletions in all, and its number of words."""
    counts = []
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        words = _scored_words(reference, keep)
        counts.append((Levenshtein.distance(words, _scored_words(hypothesis, keep)), len(words)))
    errors, totals = np.array(counts, dtype=int).reshape(-1, 2).T
    return errors, totals


def wer(references: Iterable[str], hypotheses: Iterable[str], keep: Collection[str] = ()) -> float:
    """Return total errors over total words, in percent."""
    errors, words = word_errors(references, hypotheses, keep)
    return float(100 * errors.sum() / max(words.sum(), 1))
