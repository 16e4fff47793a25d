"""When each word of a run was said: by its corpus, or by an aligner."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from turnprobe.extract.cache.layout import WORDS_FILE
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.cache.writer import write_table
from turnprobe.extract.corpus.conversation import WORD_TYPES
from turnprobe.extract.errors import UserError
from turnprobe.extract.parallel import map_ahead
from turnprobe.extract.writing import AudioOf
from turnprobe.pipelines.console import counted, progress, say
from turnprobe.pipelines.encoding.cut_plan import CONVERSATION
from turnprobe.pipelines.run.ownership import OwnFiles

if TYPE_CHECKING:
    from turnprobe.extract.encoders.alignment import Aligner

_ALIGNED = ".aligned.parquet"  # in the stream's folder, so that it goes wherever that does
_SAVED_EVERY_SECONDS = 30
_FEWEST_KNOWN_WORDS = 0.5


def require_words(cache: Cache, stream: Stream, aligner: "Aligner | None") -> None:
    from turnprobe.extract.encoders.words import plain_words

    if aligner is None and not _corpus_times_words(cache):
        raise UserError(
            f"{stream.spec} needs the time of each word, and this corpus gives none. To find them in its transcripts, "
            "add --encoder-option align=MODEL, such as align=facebook/wav2vec2-base-960h for English."
        )
    if aligner is None:
        return
    if not (words := [word for text in cache.cuts["text"] for word in plain_words(text)]):
        raise UserError(f"{stream.spec} needs transcripts, and this corpus has none. Give an annotation with text.")
    if np.mean([bool(aligner.letters(word)) for word in words]) < _FEWEST_KNOWN_WORDS:
        raise UserError(
            f"{stream.options['align']} lacks the letters of these transcripts. Give one for their language."
        )


def timed_words(cache: Cache, audio: AudioOf, stream: Stream, aligner: "Aligner | None", cores: int) -> pd.DataFrame:
    """Return `cut, start, end, word` in order, with each word as the language model reads it."""
    from turnprobe.extract.encoders.words import plain_words

    words = _aligned(cache, audio, stream, aligner, cores) if aligner else cache.table(WORDS_FILE)
    words = words.assign(word=words["word"].map(plain_words)).explode("word").dropna()
    if len(wordless := cache.cuts["cut"][~cache.cuts["cut"].isin(words["cut"])]):
        say(f"Warning: {stream.name} has no words for {counted(len(wordless), 'cut')}, such as {wordless.iloc[0]}.")
    return words


def publish_aligned(cache: Cache, names: list[str]) -> None:
    """Make `words.parquet` that of the last of these streams to be aligned, unless the corpus has its own times."""
    files, paths = OwnFiles(cache.run), [cache.folder / name / _ALIGNED for name in names]
    if _corpus_times_words(cache):
        return
    if aligned := [path for path in paths if path.is_file()]:
        files.write(WORDS_FILE, pd.read_parquet(aligned[-1]).dropna().to_parquet(index=False))
    elif not any(cache.folder.glob(f"*/{_ALIGNED}")):
        files.remove([WORDS_FILE])


def _corpus_times_words(cache: Cache) -> bool:
    return WORDS_FILE in cache.attributes.get(CONVERSATION, [])


def _aligned(cache: Cache, audio: AudioOf, stream: Stream, aligner: "Aligner", cores: int) -> pd.DataFrame:
    """A cut that cannot be aligned has a row without times, so that it counts as done."""
    from turnprobe.extract.devices import torch_threads
    from turnprobe.extract.encoders.words import plain_words

    def rows_of(cut: dict) -> list[tuple]:
        words, samples = plain_words(cut["text"]), audio(cut).read_cut(cut["start"], cut["end"], cut["channel"])
        if not words or (times := aligner.times(samples, words)) is None:
            return [(cut["cut"], np.nan, np.nan, "")]
        return [(cut["cut"], *(cut["start"] + span).round(3), word) for span, word in zip(times, words, strict=True)]

    def save() -> pd.DataFrame:
        table = pd.DataFrame(rows, columns=list(WORD_TYPES)).astype(WORD_TYPES)
        write_table(cache.folder / stream.name / _ALIGNED, table)
        return table

    rows = _already_aligned(cache, stream)
    waiting, saved = cache.cuts[~cache.cuts["cut"].isin({row[0] for row in rows})].to_dict("records"), time.monotonic()
    with torch_threads(1), ThreadPoolExecutor(cores) as pool, progress("aligning words", len(waiting)) as advance:
        for found in map_ahead(pool, rows_of, waiting, ahead=2 * cores):
            rows += found
            advance(1)
            if time.monotonic() - saved > _SAVED_EVERY_SECONDS:
                save()
                saved = time.monotonic()
    return save()


def _already_aligned(cache: Cache, stream: Stream) -> list[tuple]:
    """Take what this stream has done so far, or another that has the same aligner."""
    tables = [pd.DataFrame()]
    for other in map(cache.stream, cache.streams()):
        if other.kind == Kind.WORDS and other.aligner == stream.aligner:
            with suppress(OSError, ValueError):
                tables.append(pd.read_parquet(cache.folder / other.name / _ALIGNED))
    return list(max(tables, key=len).itertuples(index=False, name=None))
