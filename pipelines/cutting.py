"""`turnprobe cuts`: what `extract` would take."""

import math
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from turnprobe.extract.cache.layout import TASKS, TURNS, UTTERANCES
from turnprobe.extract.corpus.audio_index import ReadSettings
from turnprobe.extract.corpus.conversation import Conversations
from turnprobe.extract.corpus.cut_wavs import is_unedited_cut_wav, wav_bytes
from turnprobe.extract.corpus.cuts import CutSettings, Cutter, Snap, cut_table
from turnprobe.extract.corpus.descriptions import RESERVED_COLUMNS
from turnprobe.extract.corpus.formats.turn_files import audio_cell, textgrid_bytes
from turnprobe.extract.corpus.metadata import Metadata
from turnprobe.extract.corpus.model import Corpus, Cut, Findings, cuts_by_recording
from turnprobe.extract.corpus.naming import safe_name
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.corpus.speaker_scope import Scope, read_speakers
from turnprobe.extract.corpus.turns import TurnRules
from turnprobe.extract.errors import UserError
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.console import counted, progress, say
from turnprobe.pipelines.options import Names, PathLike, as_path, command, job_count, listed, require_choice
from turnprobe.pipelines.run.staging import unless_left_empty
from turnprobe.probes.targets.turn_ends import too_short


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
            ReadSettings(
                folder, tuple(listed(tiers)), tuple(listed(silence_labels)), task != TURNS, task == UTTERANCES
            ),
            CutSettings(TurnRules(**rules), speaker_scope, snap, side, limit, task, group, longest),
            Metadata.read(as_path(metadata), RESERVED_COLUMNS) if metadata else None,
        )


@command(CorpusOptions.of, TurnRules)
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

    Without `overwrite`, a file there that is not as `cuts` wrote it is refused, and nothing is written.
    The options after `jobs` say how the corpus is read and cut.
    """
    options, findings = CorpusOptions.of(**corpus_options), Findings(skip_errors)
    source = read_corpus(as_path(corpus), findings, options.reading)
    taken, _ = take_cuts(source, options, findings, job_count(jobs), decode=skip_errors)
    grids = {} if textgrid is None else _textgrids(source, taken, as_path(textgrid), overwrite)
    wavs = {} if audio is None else _wav_places(source, taken, as_path(audio), overwrite)
    _write_all_or_none(source, grids, wavs)
    table = cut_table(taken, options.metadata)
    return table.assign(audio=table["recording"].map({r.name: audio_cell(r.audio) for r in source.recordings}))


def take_cuts(
    corpus: Corpus, options: CorpusOptions, findings: Findings, jobs: int, decode: bool
) -> tuple[list[Cut], Conversations]:
    """Find the cuts, and say what was decided and left out."""
    cutter = Cutter(corpus, options.cutting, findings, jobs, progress, options.metadata)
    taken = cutter.cuts(decode)
    noun = "turn" if options.cutting.task == TURNS else "utterance"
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
    if options.cutting.task == TURNS and (problem := too_short([cut.turn_end - cut.start for cut in taken])):
        say(f"Warning: {problem}")
    return taken, cutter.conversations()


def _textgrids(corpus: Corpus, taken: list[Cut], folder: Path, overwrite: bool) -> dict[Path, bytes]:
    if any(math.isnan(cut.turn_end) for cut in taken):
        raise UserError("Some of these turns have no end, which a TextGrid of turns cannot show. Leave out --textgrid.")
    by_recording, grids = cuts_by_recording(taken), {}
    for recording in corpus.recordings:
        if recording.name in by_recording:
            path = folder / f"{safe_name(recording.name)}.TextGrid"
            grids[path] = textgrid_bytes(recording, by_recording[recording.name])
            # One that differs may be an annotation, or hold corrections.
            _check_place(path, overwrite or (path.is_file() and path.read_bytes() == grids[path]))
    return grids


def _wav_places(corpus: Corpus, taken: list[Cut], folder: Path, overwrite: bool) -> dict[Path, Cut]:
    sources = {path.resolve() for recording in corpus.recordings for path in recording.audio.paths}
    places = {folder / f"{cut.cut}.wav": cut for cut in taken}
    for path in places:
        if path.resolve() in sources:
            raise UserError(f"{path} is the corpus's own audio. Give --audio another folder.")
        _check_place(path, overwrite or is_unedited_cut_wav(path))
    return places


def _check_place(path: Path, may_replace: bool) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder, where a file is to be written. Move it, or use another folder.")
    if not may_replace and os.path.lexists(path):
        raise UserError(f"{path} exists, and would be written over. Use another folder, or pass --overwrite.")


def _write_all_or_none(corpus: Corpus, grids: dict[Path, bytes], wavs: dict[Path, Cut]) -> None:
    """Write every file beside its place before any takes it, as the disk may fill or some audio be unreadable."""
    audio = {recording.name: recording.audio for recording in corpus.recordings}
    with unless_left_empty(*{path.parent for path in (*grids, *wavs)}), ExitStack() as swaps:
        for path, content in grids.items():
            swaps.enter_context(replacing(path)).write_bytes(content)
        for path, cut in wavs.items():
            samples = audio[cut.recording].read_cut(cut.start, cut.end, cut.channel)
            swaps.enter_context(replacing(path)).write_bytes(wav_bytes(samples))
