"""Finding the audio that a run was extracted from."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from turnprobe.extract.audio import Audio, file_signature
from turnprobe.extract.augment.splicing import spliced_path
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.audio_index import ReadSettings
from turnprobe.extract.corpus.model import Corpus, Findings
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.run.files import PathLike, as_path
from turnprobe.pipelines.run.spliced import SPLICED, is_spliced

AudioOf = Callable[[Mapping[Any, Any]], Audio]  # from a row of the cuts


def corpus_checksum(corpus: Corpus) -> str:
    """Identify a corpus by its contents, wherever it lies."""
    digest = hashlib.sha256()
    for recording in corpus.recordings:
        segments = [(s.speaker, s.start, s.end, s.channel, s.text) for s in recording.segments]
        files = list(map(file_signature, recording.audio.paths))
        digest.update(repr((recording.name, files, segments, recording.regions, recording.given)).encode())
    digest.update("".join(corpus.splits.values()).encode())
    return digest.hexdigest()[:16]


def audio_of(cache: Cache, corpus: Corpus | None = None, moved_to: PathLike | None = None) -> AudioOf:
    """Return what opens a cut's recording. Without `corpus`, it is read again and must be unchanged."""
    if is_spliced(cache):
        return lambda cut: Audio.open(spliced_path(cache.run / SPLICED, cut["cut"]))
    files = {recording.name: recording.audio for recording in (corpus or _same_corpus(cache, moved_to)).recordings}
    return lambda cut: files[cut["recording"]]


def _same_corpus(cache: Cache, moved_to: PathLike | None) -> Corpus:
    path = as_path(moved_to or cache.attributes.get("corpus_location", cache.attributes["corpus"]["path"]))
    if not path.exists():
        raise UserError(f"This needs the audio, and {path} is gone. Say where the corpus is now with --audio-root.")
    findings = Findings(skip_errors=bool(cache.attributes["corpus"]["skipped"]))
    corpus = read_corpus(path, findings, ReadSettings(**cache.attributes.get("reading", {})))
    if corpus_checksum(corpus) != cache.attributes["corpus_checksum"]:
        raise UserError(
            f"{path} is not the corpus that {cache.run} was extracted from, or it has changed since. "
            "Give that one with --audio-root."
        )
    return corpus
