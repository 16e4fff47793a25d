"""Telling which format a corpus is in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from turnprobe.extract.audio import AUDIO_SUFFIXES
from turnprobe.extract.corpus.audio_index import Library, ReadSettings
from turnprobe.extract.corpus.formats import kaldi, lhotse, rttm, table, tiered, transcripts, word_json
from turnprobe.extract.corpus.model import Corpus, Findings, Recording
from turnprobe.extract.corpus.nested_runs import files_outside_runs
from turnprobe.extract.corpus.partition import split_named
from turnprobe.extract.corpus.rows import TABLE_SUFFIXES
from turnprobe.extract.corpus.sides import join_sides
from turnprobe.extract.corpus.unannotated import read_unannotated_corpus
from turnprobe.extract.errors import UserError

_EXPECTED = "Give a folder of audio with its annotations, or a manifest or table that lists audio and speakers."


@dataclass(frozen=True)
class _Format:
    name: str
    endings: tuple[str, ...]
    read: Callable[[list[Path], Library], Corpus]
    holds_annotation: Callable[[Path], bool] = bool  # for endings that other files have too


# Where a folder has several, the first is used.
_FORMATS = (
    _Format("Kaldi", ("wav.scp",), kaldi.read_kaldi),
    _Format("lhotse", (".json", ".jsonl", ".gz"), lhotse.read_lhotse, lhotse.is_manifest),
    _Format("RTTM", (".rttm",), rttm.read_rttm),
    _Format("TextGrid", (".textgrid",), tiered.read_textgrids),
    _Format("ELAN", (".eaf",), tiered.read_elan),
    _Format("CHAT", (".cha",), tiered.read_chat),
    _Format("STM", (".stm",), transcripts.read_stm),
    _Format("Switchboard", ("-trans.text",), transcripts.read_switchboard),
    _Format("table", TABLE_SUFFIXES, table.read_tables, table.is_corpus_table),
    _Format("CTM", (".ctm",), transcripts.read_ctm),
    _Format("JSON", (".json",), word_json.read_word_json, word_json.holds_words),
)


def read_corpus(path: Path, findings: Findings, settings: ReadSettings | None = None) -> Corpus:
    """Read a folder, or the one annotation file meant, into recordings in name order."""
    settings = settings or ReadSettings()
    annotated_in = Path(settings.annotations) if settings.annotations else path
    if absent := next((needed for needed in (path, annotated_in) if not needed.exists()), None):
        raise UserError(f"{absent} does not exist. {_EXPECTED}")
    library = Library(path if path.is_dir() else path.parent, findings, settings)
    if path.is_file() and path.suffix.lower() in AUDIO_SUFFIXES:
        library.all_audio = [path]
    corpus = _read(annotated_in, library)
    if not corpus.recordings:
        faults = list(findings.skipped.values())
        raise UserError(
            f"{path} has no usable recording. " + (f"The first fault:\n{faults[0]}" if faults else _EXPECTED)
        )
    recordings = (
        _channels_from_zero(corpus.recordings, findings) if corpus.channels_may_count_from_one else corpus.recordings
    )
    return replace(corpus, recordings=sorted(join_sides(recordings, findings), key=lambda recording: recording.name))


def _read(path: Path, library: Library) -> Corpus:
    if (path / "wav.scp").is_file():
        return kaldi.read_kaldi([path / "wav.scp"], library)
    if path.is_file():
        files = [path]
    elif path == library.folder:
        files = library.files
    else:
        files = files_outside_runs(path)
    # RTTM has no words, so for ASR it comes last.
    formats = sorted(_FORMATS, key=lambda kind: library.settings.for_asr and kind.name == "RTTM")
    by_format = {kind: [file for file in files if file.name.lower().endswith(kind.endings)] for kind in formats}
    for format_, candidates in by_format.items():
        is_named = path.is_file() and format_.name != "lhotse"
        if not (chosen := [file for file in candidates if is_named or format_.holds_annotation(file)]):
            continue
        are_parts = library.settings.for_asr and all(split_named(file.parent.name) for file in chosen)
        if format_.name == "Kaldi" and chosen[1:] and not are_parts:
            raise UserError(f"{path} holds both {chosen[0].parent} and {chosen[1].parent}. Give the one that you mean.")
        if others := [
            f.name for f, matching in by_format.items() if matching and f is not format_ and f.holds_annotation is bool
        ]:
            library.findings.decisions.append(
                f"Reading {format_.name}, and not the {' or '.join(others)} files. --annotations overrules this."
            )
        return format_.read(chosen, library)
    if library.settings.annotations or not library.audio_files or (path.is_file() and library.audio_files != [path]):
        raise UserError(f"{path} holds no annotation that turnprobe can read. {_EXPECTED}")
    if unread := [file for file in files if file.name.lower().endswith((*TABLE_SUFFIXES, ".json"))]:
        library.findings.decisions.append(
            f"Warning: {unread[0]} names no speakers with times or audio, and is not used."
        )
    return read_unannotated_corpus(library)


def _channels_from_zero(recordings: list[Recording], findings: Findings) -> list[Recording]:
    """Channels count from 0, unless none is 0 and some segment names a channel just past its file's last."""
    named = {(s.channel, recording.audio.channels) for recording in recordings for s in recording.segments}
    if any(channel == 0 for channel, _ in named) or not any(channel == count for channel, count in named):
        return recordings
    findings.decisions.append("The annotation counts channels from 1. turnprobe's output counts them from 0.")
    return [
        replace(r, segments=tuple(replace(s, channel=s.channel and s.channel - 1) for s in r.segments))
        for r in recordings
    ]
