"""Kaldi data folders: `wav.scp` and `utt2spk`, with `text` and `segments` where they exist."""

from collections import defaultdict
from pathlib import Path

from turnprobe.extract.corpus.model import Corpus, Findings, Segment, annotated_recording, clip_recording
from turnprobe.extract.corpus.text_files import locate_audio, numbered_lines, parse_seconds
from turnprobe.extract.errors import RecordingError, UserError

Entries = dict[str, tuple[str, str]]  # key -> (value, place in the file)


def read_kaldi_corpus(folder: Path, findings: Findings) -> Corpus:
    if not (folder / "utt2spk").is_file():
        raise UserError(f"{folder} has a wav.scp but no utt2spk. Add one: splits and intervals go by speaker.")
    files, speakers, texts = (_read_entries(folder / name) for name in ("wav.scp", "utt2spk", "text"))

    def audio_path(recording: str, source: str) -> Path:
        if recording not in files:
            raise RecordingError(f"{source}: {recording} is not in {folder / 'wav.scp'}. Add it there.")
        written, line = files[recording]
        if written.endswith("|"):
            raise RecordingError(
                f"{line}: this runs the command {written.split()[0]!r}, and turnprobe runs nothing that a corpus "
                "holds. Give the audio file's path instead."
            )
        return locate_audio(written, folder / "wav.scp")

    def speaker_of(utterance: str, source: str) -> str:
        if not speakers.get(utterance, ("",))[0]:
            raise RecordingError(f"{source}: {utterance} has no speaker in {folder / 'utt2spk'}. Add it there.")
        return speakers[utterance][0]

    def text_of(utterance: str) -> str:
        return texts.get(utterance, ("",))[0]

    recordings = []
    if not (folder / "segments").is_file():
        for name, (_, source) in (speakers | files).items():
            with findings.guard(name):
                path, speaker = audio_path(name, source), speaker_of(name, source)
                recordings.append(clip_recording(name, path, speaker, None, text_of(name), source))
        return Corpus("Kaldi clips", recordings, names_are_people=True)

    for name, spans in _read_spans(folder / "segments").items():
        with findings.guard(name):
            segments = [
                Segment(speaker_of(utterance, source), start, end, None, text_of(utterance), source)
                for utterance, start, end, source in spans
            ]
            recordings.append(annotated_recording(name, audio_path(name, segments[0].source), segments))
    return Corpus("Kaldi segments", recordings)


def _read_entries(path: Path) -> Entries:
    entries: Entries = {}
    for source, line in numbered_lines(path) if path.is_file() else ():
        key, *rest = line.split(maxsplit=1)
        value = "".join(rest)
        if entries.setdefault(key, (value, source))[0] != value:
            raise UserError(f"{source}: {key} is already listed at {entries[key][1]}. Keep one of the two.")
    return entries


def _read_spans(path: Path) -> dict[str, list[tuple[str, float, float, str]]]:
    spans = defaultdict(list)
    for utterance, (value, source) in _read_entries(path).items():
        fields = value.split()
        if len(fields) != 3:
            raise UserError(f"{source}: this is not a segment. Write it as 'utterance recording start end'.")
        spans[fields[0]].append((utterance, parse_seconds(fields[1], source), parse_seconds(fields[2], source), source))
    return spans
