"""Telling which format a corpus is in."""

from dataclasses import replace
from pathlib import Path

from turnprobe.extract.corpus.kaldi import read_kaldi_corpus
from turnprobe.extract.corpus.model import Corpus, Findings
from turnprobe.extract.corpus.rttm import read_rttm_corpus
from turnprobe.extract.corpus.table import has_corpus_header, read_table_corpus
from turnprobe.extract.corpus.text_files import files_under
from turnprobe.extract.errors import UserError

_TABLE_SUFFIXES = (".csv", ".tsv")
_EXPECTED = "Give a folder of audio with RTTM files, a Kaldi folder, or a CSV with the columns audio and speaker."


def read_corpus(path: Path, findings: Findings) -> Corpus:
    """Read a folder, or the one annotation file meant, into recordings in name order."""
    if not path.exists():
        raise UserError(f"{path} does not exist. {_EXPECTED}")
    corpus = _read_folder(path, findings) if path.is_dir() else _read_file(path, findings)
    if not corpus.recordings:
        faults = list(findings.skipped.values())
        raise UserError(
            f"{path} has no usable recording. " + (f"The first fault:\n{faults[0]}" if faults else _EXPECTED)
        )
    return replace(corpus, recordings=sorted(corpus.recordings, key=lambda recording: recording.name))


def _read_file(path: Path, findings: Findings) -> Corpus:
    if path.name == "wav.scp":
        return read_kaldi_corpus(path.parent, findings)
    if path.suffix.lower() == ".rttm":
        return read_rttm_corpus([path], files_under(path.parent), findings)
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return read_table_corpus(path, findings)
    raise UserError(f"{path} is not a corpus. {_EXPECTED}")


def _read_folder(folder: Path, findings: Findings) -> Corpus:
    if (folder / "wav.scp").is_file():
        return read_kaldi_corpus(folder, findings)
    files = files_under(folder)
    if rttms := [path for path in files if path.suffix.lower() == ".rttm"]:
        return read_rttm_corpus(rttms, files, findings)
    tables = [path for path in files if path.suffix.lower() in _TABLE_SUFFIXES]
    listings = [path for path in files if path.name == "wav.scp"] + (
        tables if len(tables) == 1 else [path for path in tables if has_corpus_header(path)]
    )
    if len(listings) > 1:
        raise UserError(f"{folder} holds both {listings[0]} and {listings[1]}. Give the one that you mean.")
    if not listings:
        raise UserError(f"{folder} holds no annotation that turnprobe can read. {_EXPECTED}")
    return _read_file(listings[0], findings)
