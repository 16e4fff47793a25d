"""`turnprobe cuts`: what `extract` would take."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import pandas as pd
import soundfile

from turnprobe.extract.cache.layout import ASR, TASKS, TURNS
from turnprobe.extract.corpus.audio_index import ReadSettings
from turnprobe.extract.corpus.cuts import CUT_COLUMNS, CutSettings, Cutter, Snap, cut_table
from turnprobe.extract.corpus.formats.turn_files import audio_cell, write_textgrid
from turnprobe.extract.corpus.metadata import Metadata
from turnprobe.extract.corpus.model import Corpus, Cut, Findings
from turnprobe.extract.corpus.naming import safe_name
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.corpus.speaker_scope import Scope, read_speakers
from turnprobe.extract.corpus.turns import TurnRules
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE
from turnprobe.pipelines.console import counted, progress, say
from turnprobe.pipelines.options import Names, job_count, listed, require_choice
from turnprobe.pipelines.run.files import PathLike, as_path, refuse_foreign


@dataclass(frozen=True)
class CorpusOptions:
    reading: ReadSettings
    cutting: CutSettings
    metadata: Metadata | None

    @classmethod
    def of(
        cls,
        annotations: PathLike | None = None,
        tiers: Names = None,
        silence_labels: Names = None,
        metadata: PathLike | None = None,
        limit: int | None = None,
        target: str | int | None = None,
        speaker_scope: Scope = "auto",
        snap: Snap = "auto",
        task: str = TURNS,
        speakers: PathLike | None = None,
        longest: float = CutSettings.longest,
        **rules: float,
    ) -> "CorpusOptions":
        require_choice("speaker-scope", speaker_scope, get_args(Scope))
        require_choice("snap", snap, get_args(Snap))
        require_choice("task", task, TASKS)
        group = read_speakers(as_path(speakers)) if speakers else None
        side = None if target is None else str(target)
        folder = str(as_path(annotations).absolute()) if annotations else None
        return cls(
            ReadSettings(folder, tuple(listed(tiers)), tuple(listed(silence_labels)), for_asr=task == ASR),
            CutSettings(TurnRules(**rules), speaker_scope, snap, side, limit, task, group, longest),
            Metadata.read(as_path(metadata), [*CUT_COLUMNS, "frames", "audio", "row"]) if metadata else None,
        )


def cuts(
    corpus: PathLike,
    *,
    audio: PathLike | None = None,
    textgrid: PathLike | None = None,
    skip_errors: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    **corpus_options: Any,
) -> pd.DataFrame:
    """Return a row per cut. `audio` and `textgrid` are folders for a WAV per cut and a TextGrid per recording.

    `corpus_options` are those of `CorpusOptions.of`, and the fields of `TurnRules`.
    """
    options, findings = CorpusOptions.of(**corpus_options), Findings(skip_errors)
    source = read_corpus(as_path(corpus), findings, options.reading)
    taken = take_cuts(source, options, findings, job_count(jobs), decode=skip_errors)
    if textgrid is not None:
        _write_textgrids(source, taken, as_path(textgrid), overwrite)
    if audio is not None:
        _write_audio(source, taken, as_path(audio))
    table = cut_table(taken, options.metadata)
    return table.assign(audio=table["recording"].map({r.name: audio_cell(r.audio) for r in source.recordings}))


def take_cuts(corpus: Corpus, options: CorpusOptions, findings: Findings, jobs: int, decode: bool) -> list[Cut]:
    """Find the cuts, and say what was decided and left out."""
    taken = Cutter(corpus, options.cutting, findings, jobs, progress, options.metadata).cuts(decode)
    noun = "utterance" if options.cutting.task == ASR else "turn"
    for decision in findings.decisions:
        say(decision)
    for recording, fault in findings.skipped.items():
        say(f"Skipped {recording}: {fault}")
    for reason, count in (+findings.left_out).most_common():
        say(f"Left out {counted(count, noun)} that {reason}.")
    if not taken:
        reasons = ", or ".join(+findings.left_out) or "held no speech"
        raise UserError(
            f"{corpus.format}: no {noun} gives a cut, as each {reasons}. Give recordings with whole {noun}s."
        )
    hours = sum(cut.end - cut.start for cut in taken) / 3600
    speakers, recordings = {cut.speaker for cut in taken}, {cut.recording for cut in taken}
    say(
        f"{corpus.format}: {counted(len(taken), noun)} by {counted(len(speakers), 'speaker')} in "
        f"{counted(len(recordings), 'recording')}, {hours:,.2f} hours of cuts."
    )
    return taken


def _write_textgrids(corpus: Corpus, taken: list[Cut], folder: Path, overwrite: bool) -> None:
    by_recording = defaultdict(list)
    for cut in taken:
        by_recording[cut.recording].append(cut)
    paths = {name: folder / f"{safe_name(name)}.TextGrid" for name in by_recording}
    if not overwrite:  # They may be annotations, or hold corrections.
        refuse_foreign(paths.values())
    folder.mkdir(parents=True, exist_ok=True)
    for recording in (found for found in corpus.recordings if found.name in paths):
        write_textgrid(paths[recording.name], recording, by_recording[recording.name])


def _write_audio(corpus: Corpus, taken: list[Cut], folder: Path) -> None:
    files = {recording.name: recording.audio for recording in corpus.recordings}
    paths = [folder / f"{cut.cut}.wav" for cut in taken]
    sources = {path.resolve() for audio in files.values() for path in audio.paths}
    if clash := next((path for path in paths if path.resolve() in sources), None):
        raise UserError(f"{clash} is the corpus's own audio. Give --audio another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for cut, path in zip(taken, paths, strict=True):
        samples = files[cut.recording].read_cut(cut.start, cut.end, cut.channel)
        soundfile.write(path, samples, SAMPLE_RATE, subtype="FLOAT")
