"""Rare examples in other training speakers' voices, cached in a small run of their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from turnprobe.analysis.tables import csv_text
from turnprobe.extract.augment.voice_conversion import convert
from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.corpus.model import LONGEST_CLIP_SECONDS
from turnprobe.extract.corpus.partition import TRAIN
from turnprobe.extract.encoders.specs import EncoderSpec
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, rng_for
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.encoding.specs import holds_model
from turnprobe.pipelines.extraction import extract
from turnprobe.pipelines.options import PathLike
from turnprobe.pipelines.run.audio import audio_of
from turnprobe.pipelines.run.sources import Source

_LISTING = "copies.csv"
_REFERENCE_SECONDS = 10


def plan_conversions(experiment: Experiment, rare_rows: Sequence[int], voices: int) -> pd.DataFrame:
    """Return each copy's `source` row, its `voice` counted from 0, and the `target` row that lends it."""
    rows, speakers = experiment.rows(TRAIN), experiment.cache.cuts["speaker"]
    # Each speaker lends their longest utterance of a usual length, as it shows the most of the voice.
    usual = pd.Series(np.minimum(experiment.seconds[rows], _REFERENCE_SECONDS), index=rows)
    lenders = rng_for("voices").permutation(usual.groupby(speakers.iloc[rows]).idxmax().to_numpy())
    planned = [
        (row, voice, int(target))
        for row in rare_rows
        for voice, target in enumerate(
            [lender for lender in lenders[: voices + 1] if speakers[lender] != speakers[row]][:voices]
        )
    ]
    return pd.DataFrame(planned, columns=["source", "voice", "target"], dtype=int)


def require_convertible(stream: Stream) -> None:
    if stream.kind == Kind.IMPORTED:
        raise UserError(f"{stream.name} was imported, so converted audio cannot be encoded. Pass --no-conversion.")
    if stream.has_encoder and not holds_model(EncoderSpec.parse(f"{stream.name}={stream.spec}"), stream):
        raise UserError(f"{stream.spec} has changed since it was extracted. Restore it, or pass --no-conversion.")


def converted_run(
    experiment: Experiment, plan: pd.DataFrame, source: Source, command: str | None, moved_to: PathLike | None
) -> Path:
    """Make what is missing, and return a run whose cuts are the rows of `plan`, in order."""
    cache, folder = experiment.cache, experiment.folder / "converted"
    run, stream = folder / "run", cache.stream(source.stream)
    plan = plan.assign(audio=[f"{row.source:08d}-{row.voice}.flac" for row in plan.itertuples()])
    if missing := [row for row in plan.itertuples() if not (folder / row.audio).is_file()]:
        _convert(cache, missing, folder, command, moved_to)
    listing = {
        "text": cache.cuts["text"].to_numpy()[plan["source"]],
        "speaker": cache.cuts["speaker"].to_numpy()[plan["target"]],
    }
    with replacing(folder / _LISTING) as scratch:
        scratch.write_text(csv_text(plan[["audio"]].assign(**listing)), encoding="utf-8")
    made = extract(
        folder / _LISTING,
        run,
        [f"{stream.name}={stream.spec}"] if stream.has_encoder else [],
        layers=source.layer,
        encoder_options=stream.options,
        bases=[] if stream.has_encoder else [stream.name],
        task=ASR,
        speaker_scope="corpus",
        longest=LONGEST_CLIP_SECONDS,
        overwrite=bool(missing),
        device=experiment.device,
        jobs=experiment.cores,
        **cache.attributes["pitch_range"],
    )
    if len(made) != len(plan):
        raise UserError(f"Some audio in {folder} is empty. Check --convert-with, and run again with --overwrite.")
    return run


def _convert(cache: Cache, copies: list[Any], folder: Path, command: str | None, moved_to: PathLike | None) -> None:
    opened = audio_of(cache, moved_to=moved_to)

    def samples_of(row: int) -> Floats:
        cut = cache.cuts.iloc[row]
        return opened(cut).read_cut(cut["start"], cut["end"], cut["channel"])

    with progress("converting voices", len(copies)) as advance:
        for copy in copies:
            voice = samples_of(copy.target)[: _REFERENCE_SECONDS * SAMPLE_RATE]
            samples = convert(samples_of(copy.source), voice, command)
            with replacing(folder / copy.audio) as scratch:
                soundfile.write(scratch, samples / max(np.abs(samples).max(), 1), SAMPLE_RATE)
            advance(1)
