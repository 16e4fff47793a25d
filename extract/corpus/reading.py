"""Telling which format a corpus is in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from turnprobe.extract.audio import AUDIO_SUFFIXES
from turnprobe.extract.corpus.audio_index import Annotation, Library, ReadSettings
from turnprobe.extract.corpus.cast import refuse_covering_speaker, with_people_only
from turnprobe.extract.corpus.copies import without_copies
from turnprobe.extract.corpus.formats import (
    captions,
    chat,
    elan,
    json_transcripts,
    kaldi,
    lhotse,
    rttm,
    table,
    textgrid,
    transcripts,
    turn_sets,
)
from turnprobe.extract.corpus.model import Corpus, Findings, Recording
from turnprobe.extract.corpus.nested_runs import files_outside_runs
from turnprobe.extract.corpus.partition import split_named
from turnprobe.extract.corpus.rows import TABLE_SUFFIXES
from turnprobe.extract.corpus.sides import join_sides
from turnprobe.extract.corpus.text_files import names_in
from turnprobe.extract.corpus.unannotated import read_unannotated_corpus
from turnprobe.extract.corpus.unread import unread_sentence
from turnprobe.extract.errors import UserError

_EXPECTED = "Give a folder of audio with its annotations, or a manifest or table that lists audio and speakers."


@dataclass(frozen=True)
class _Format:
    name: str
    endings: tuple[str, ...]
    read: Callable[[list[Path], Library], Corpus]
    holds_annotation: Callable[[Path, Library], object] | None = None  # for endings that other files have too


def _told_by_content(
    name: str, endings: tuple[str, ...], parse: Callable[[Path, Library], list[Annotation]]
) -> _Format:
    """For files that must be parsed to tell whether they are annotations."""

    def read(paths: list[Path], library: Library) -> Corpus:
        annotations = [annotation for path in paths for annotation in library.parsed(path, parse)]
        return Corpus(name, library.pair(annotations), channels_may_count_from_one=True)

    return _Format(name, endings, read, lambda path, library: library.parsed(path, parse))


# Where a folder has several, the first is used.
_FORMATS = (
    _Format("Kaldi", ("wav.scp",), kaldi.read_kaldi),
    _Format("lhotse", (".json", ".jsonl", ".gz"), lhotse.read_lhotse, lhotse.is_manifest),
    _Format("RTTM", (".rttm",), rttm.read_rttm),
    _Format("TextGrid", (".textgrid",), textgrid.read_textgrids),
    _Format("ELAN", (".eaf",), elan.read_elan),
    _Format("CHAT", (".cha",), chat.read_chat),
    _Format("STM", (".stm",), transcripts.read_stm),
    _Format("Switchboard", ("-trans.text",), transcripts.read_switchboard),
    _Format("table", (*TABLE_SUFFIXES, ".json"), table.read_tables, table.is_corpus_table),
    _Format("CTM", (".ctm",), transcripts.read_ctm),
    _told_by_content("JSON", (".json", ".jsonl"), json_transcripts.read_json_transcript),
    _told_by_content("WebVTT", (".vtt",), captions.read_captions),
    _told_by_content("SRT", (".srt",), captions.read_captions),
    _told_by_content("Audacity labels", (".txt",), captions.read_labels),
    _Format("parquet", (".parquet",), turn_sets.read_turn_sets, turn_sets.is_turn_set),
    _Format("table", (*TABLE_SUFFIXES, ".json"), table.read_tables_without_speakers, table.is_table_without_speakers),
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
    recordings = (
        _channels_from_zero(corpus.recordings, findings) if corpus.channels_may_count_from_one else corpus.recordings
    )
    checked = []
    for recording in join_sides([with_people_only(r, settings.silence_labels, findings) for r in recordings], findings):
        with findings.guard(recording.name):
            if not (settings.for_asr or recording.given):
                refuse_covering_speaker(recording.segments)
            checked.append(recording)
    if not checked:
        faults = list(findings.skipped.values())
        raise UserError(
            f"{path} has no usable recording. " + (f"The first fault:\n{faults[0]}" if faults else _EXPECTED)
        )
    return replace(corpus, recordings=sorted(without_copies(checked, findings), key=lambda recording: recording.name))


def _read(path: Path, library: Library) -> Corpus:
    if (path / "wav.scp").is_file():
        return kaldi.read_kaldi([path / "wav.scp"], library)
    if path.is_file():
        files = [path]
    elif path == library.folder:
        files = library.files
    else:
        files = files_outside_runs(path)
    for format_ in _in_order(library.settings):
        candidates = (file for file in files if file.name.lower().endswith(format_.endings))
        if not (chosen := [file for file in candidates if _holds(format_, file, file == path, library)]):
            continue
        are_parts = library.settings.for_asr and all(split_named(file.parent.name) for file in chosen)
        if format_.name == "Kaldi" and chosen[1:] and not are_parts:
            raise UserError(f"{path} holds both {chosen[0].parent} and {chosen[1].parent}. Give the one that you mean.")
        corpus = format_.read(chosen, library)
        if unread := unread_sentence(files, chosen, library):
            library.findings.decide(f"Reading {format_.name}. {unread}")
        return corpus

    is_audio = path.is_file() and library.audio_files == [path]
    if is_audio:
        files = [file for file in path.parent.iterdir() if file.name.startswith(f"{path.stem}.") and file.is_file()]
    try:
        if path.is_file() and path.suffix.lower() in (".csv", ".tsv"):
            raise table.no_header(path)
        if library.settings.annotations or not library.audio_files or (path.is_file() and not is_audio):
            raise UserError(f"{path} holds no annotation that turnprobe can read. {_EXPECTED}")
        corpus = read_unannotated_corpus(library)
    except UserError as error:
        raise UserError(f"{error}\n{unread_sentence(files, (), library)}".strip()) from error
    if unread := unread_sentence(files, (), library):
        library.findings.decide(f"Warning: {unread}")
    return corpus


def _in_order(settings: ReadSettings) -> list[_Format]:
    """RTTM has no words, so for ASR it comes last. A list of clips has their speakers and labels, which tiers lack."""
    if settings.for_labels:
        return [_Format("table", TABLE_SUFFIXES, table.read_tables, table.lists_clips), *_FORMATS]
    return sorted(_FORMATS, key=lambda kind: settings.for_asr and kind.name == "RTTM")


def _holds(format_: _Format, file: Path, was_given: bool, library: Library) -> bool:
    """A file that cannot be read stops the run only if it was given, or is named after some audio."""
    if format_.holds_annotation is None:
        return True
    is_related = was_given or any(map(library.has_audio_for, names_in(file)))
    try:
        return bool(format_.holds_annotation(file, library))
    except UserError as error:
        if is_related:
            raise
        library.faults[file] = str(error)
        return False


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
