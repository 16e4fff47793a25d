"""Finding the audio that a run was extracted from, and knowing it from any other."""

import hashlib
from functools import lru_cache
from pathlib import Path

from turnprobe.extract.audio import Audio
from turnprobe.extract.augment.splicing import spliced_path
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.audio_index import ReadSettings
from turnprobe.extract.corpus.model import Corpus, Findings
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.digests import FileDigests, digest_of, file_signature
from turnprobe.extract.errors import DamagedCacheError, UserError
from turnprobe.extract.writing import AudioOf, audio_gives_cached_fbank
from turnprobe.pipelines.options import PathLike, as_path
from turnprobe.pipelines.run.files import read_note, write_json
from turnprobe.pipelines.run.locks import locked
from turnprobe.pipelines.run.spliced import SPLICED, is_spliced

_DIGESTS = ".digests.json"


def remembered_digests(run: Path) -> FileDigests:
    return FileDigests(read_note(run / _DIGESTS))


def remember_digests(run: Path, digests: FileDigests) -> None:
    with locked(run, "digests", "recording digests", wait=True):
        write_json(run / _DIGESTS, read_note(run / _DIGESTS) | digests.remembered)


def corpus_checksum(corpus: Corpus) -> str:
    """Identify a corpus by its annotations and a sample of its audio, wherever it lies."""
    digest, signature_of = hashlib.sha256(), lru_cache(file_signature)
    for recording in corpus.recordings:
        segments = [(s.speaker, s.start, s.end, s.channel, s.text) for s in recording.segments]
        files = list(map(signature_of, recording.audio.paths))
        digest.update(repr((recording.name, files, segments, recording.regions, recording.given)).encode())
        for more in filter(None, (recording.unknown, recording.silences, recording.is_incomplete)):
            digest.update(repr(more).encode())
    digest.update("".join(corpus.splits.values()).encode())
    return digest.hexdigest()[:16]


def audio_digest(corpus: Corpus, digests: FileDigests) -> str:
    paths = [path for recording in corpus.recordings for path in recording.audio.paths]
    of_file = dict(zip(files := list(dict.fromkeys(paths)), digests.of(files), strict=True))  # One may hold many.
    return digest_of([of_file[path] for path in paths])


def is_audio_of(cache: Cache, corpus: Corpus, digests: FileDigests) -> bool:
    """Compare every byte. A cache that records no digest is asked for its fbank, if it has all of that."""
    if "audio_digest" in cache.attributes:
        return cache.attributes["audio_digest"] == audio_digest(corpus, digests)
    try:
        return not _can_tell(cache) or audio_gives_cached_fbank(cache, audio_of(cache, corpus))
    except DamagedCacheError:
        return True


def _can_tell(cache: Cache) -> bool:
    """Whether the cache knows its audio from any other."""
    if "audio_digest" in cache.attributes:
        return True
    return not is_spliced(cache) and cache.holds("fbank") and cache.is_finished("fbank", "0")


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
    # Only the audio is needed, and a later release may read the annotation better.
    has_recordings = set(cache.cuts["recording"]) <= {recording.name for recording in corpus.recordings}
    is_same = corpus_checksum(corpus) == cache.attributes["corpus_checksum"] or (has_recordings and _can_tell(cache))
    if not is_same or not is_audio_of(cache, corpus, remembered_digests(cache.run)):
        raise UserError(
            f"{path} is not the corpus that {cache.run} was extracted from, or it has changed since. "
            "Give that one with --audio-root."
        )
    return corpus
