"""`turnprobe cuts`: what `extract` would take."""

from typing import Any, get_args

import pandas as pd
import soundfile

from turnprobe.extract.audio import at_model_rate
from turnprobe.extract.corpus.cuts import Cut, CutSettings, Cutter, Snap, cut_table
from turnprobe.extract.corpus.model import Corpus, Findings
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.corpus.speakers import Scope
from turnprobe.extract.corpus.turns import TurnRules
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE
from turnprobe.pipelines.console import progress, say
from turnprobe.pipelines.options import job_count, require_choice
from turnprobe.pipelines.run_folder import PathLike, as_path


def cuts(
    corpus: PathLike,
    *,
    audio: PathLike | None = None,
    skip_errors: bool = False,
    jobs: int | None = None,
    **cut_options: Any,
) -> pd.DataFrame:
    """Return a row per cut, and with `audio` write each as a 16 kHz WAV in that folder.

    `cut_options` are `limit`, `target`, `speaker_scope`, `snap`, `tail`, `lapse`, `backchannel` and
    `backchannel_pause`.
    """
    settings = cut_settings(**cut_options)
    findings = Findings(skip_errors)
    source = read_corpus(as_path(corpus), findings)
    taken = take_cuts(source, settings, findings, job_count(jobs), decode=skip_errors)
    if audio is not None:
        _write_audio(source, taken, audio)
    return cut_table(taken)


def cut_settings(
    limit: int | None = None,
    target: str | int | None = None,
    speaker_scope: Scope = "auto",
    snap: Snap = "auto",
    **rules: float,
) -> CutSettings:
    require_choice("speaker-scope", speaker_scope, get_args(Scope))
    require_choice("snap", snap, get_args(Snap))
    return CutSettings(TurnRules(**rules), speaker_scope, snap, None if target is None else str(target), limit)


def take_cuts(corpus: Corpus, settings: CutSettings, findings: Findings, jobs: int, decode: bool) -> list[Cut]:
    """Find the cuts, and say what was decided and left out."""
    taken = Cutter(corpus, settings, findings, jobs, progress).cuts(decode)
    for decision in findings.decisions:
        say(decision)
    for recording, fault in findings.skipped.items():
        say(f"Skipped {recording}: {fault}")
    for reason, count in (+findings.left_out).most_common():
        say(f"Left out {count} {'turn' if count == 1 else 'turns'} that {reason}.")
    if not taken:
        raise UserError("No turn of this corpus gives a cut. See above for why each was left out.")
    minutes = sum(cut.end - cut.start for cut in taken) / 60
    say(
        f"{corpus.format}: {len(taken):,} cuts by {len({cut.speaker for cut in taken}):,} speakers in "
        f"{len({cut.recording for cut in taken}):,} recordings, {minutes:,.1f} minutes."
    )
    return taken


def _write_audio(corpus: Corpus, taken: list[Cut], folder: PathLike) -> None:
    files = {recording.name: recording.audio for recording in corpus.recordings}
    as_path(folder).mkdir(parents=True, exist_ok=True)
    paths = [as_path(folder) / f"{cut.cut}.wav" for cut in taken]
    sources = {audio.path.resolve() for audio in files.values()}
    if clash := next((path for path in paths if path.resolve() in sources), None):
        raise UserError(f"{clash} is the corpus's own audio. Give --audio another folder.")
    for cut, path in zip(taken, paths, strict=True):
        audio = files[cut.recording]
        samples = at_model_rate(audio.read(cut.start, cut.end)[:, cut.channel], audio.rate)
        soundfile.write(path, samples, SAMPLE_RATE, subtype="FLOAT")
