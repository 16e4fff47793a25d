"""`--encoder text:MODEL`: from a run's words to a stream."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import WORDS_FILE
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Stream
from turnprobe.extract.cache.writer import LayerWriter
from turnprobe.extract.digests import digest_of
from turnprobe.extract.writing import GROUP_CUTS, AudioOf
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.encoding.layer_writing import write_until_it_fits
from turnprobe.pipelines.encoding.word_times import require_words, timed_words
from turnprobe.pipelines.run.manifest import versions
from turnprobe.pipelines.run.staging import undone_if_refused

if TYPE_CHECKING:
    from turnprobe.extract.encoders.alignment import Aligner
    from turnprobe.extract.encoders.words import LanguageModel


@dataclass(frozen=True)
class PendingWords:
    """A language model with work left to do."""

    stream: Stream
    model: "LanguageModel"
    aligner: "Aligner | None"
    layers: list[str]
    is_new: bool

    def require_possible(self, cache: Cache) -> int:
        """Return the bytes that it will take."""
        require_words(cache, self.stream, self.aligner)
        begun = [] if self.is_new else cache.layers(self.stream.name)
        return 2 * int(cache.offsets[-1]) * sum(self.model.dims[int(n)] for n in self.layers if n not in begun)


def write_words(cache: Cache, audio: AudioOf, pending: PendingWords, cores: int) -> None:
    from turnprobe.extract.devices import torch_threads

    name, began = pending.stream.name, time.monotonic()
    with undone_if_refused(cache.folder / name):
        if pending.is_new:
            cache_writer.create_stream(cache, replace(pending.stream, id=_identity(cache, pending)))
        words = timed_words(cache, audio, pending.stream, pending.aligner, cores)
        for layer in set(pending.layers) - set(cache.layers(name)):
            cache_writer.create_layer(cache, name, layer, pending.model.dims[int(layer)], "float16")
        with torch_threads(cores):
            write_until_it_fits(cache, name, lambda _: _write_layers(cache, pending, words), began)


def _identity(cache: Cache, pending: PendingWords) -> str:
    stream = pending.stream
    words = cache.cuts[["text"]] if pending.aligner else cache.table(WORDS_FILE)
    model = [stream.encoder, stream.model_digest, stream.revision, stream.options, stream.aligner, stream.device]
    return digest_of(cache.id, model, words.to_dict("list"), versions("torch", "transformers"))


def _write_layers(cache: Cache, pending: PendingWords, words: pd.DataFrame) -> None:
    from turnprobe.extract.encoders.words import words_finished

    cuts, rows_of = cache.cuts, words.groupby("cut").indices
    texts, ends = words["word"].to_numpy(), words["end"].to_numpy()
    with ExitStack() as stack:
        writers = [stack.enter_context(LayerWriter(cache, pending.stream.name, layer)) for layer in pending.layers]
        firsts = sorted({row - row % GROUP_CUTS for writer in writers for row in writer.wanted_cuts()})
        advance = stack.enter_context(progress(pending.stream.name, len(firsts)))
        for first in firsts:
            group = cuts.iloc[first : first + GROUP_CUTS]
            spoken = [rows_of.get(cut, np.empty(0, int)) for cut in group["cut"]]
            by_cut = pending.model.states([list(texts[rows]) for rows in spoken])
            for row, (cut, rows, states) in enumerate(zip(group.itertuples(), spoken, by_cut, strict=True), first):
                finished = words_finished(ends[rows] - cut.start, cut.frames, pending.model.lag_ms)
                for writer in writers:
                    writer.add(row, states[int(writer.layer)][finished])
            advance(1)
