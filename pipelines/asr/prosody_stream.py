"""Phase 1 of `film`: training the prosody encoder, and caching its output as a stream."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import ASR, ASR_BASE_RATES, LESSONS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.partition import SPLIT, TEST, in_dealing_order
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Ints, rng_for
from turnprobe.pipelines.asr.claims import claim, disagrees
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.asr.fitting import Trial, in_batches
from turnprobe.pipelines.asr.saved_models import DESCRIPTION, PROSODY_ENCODER, build_model, load_model, save_model
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.encoding.specs import EncoderSpec
from turnprobe.pipelines.run.files import MODELS, PathLike, as_path, checksum_of
from turnprobe.pipelines.run.locks import stream_locked, working_in
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.prosody_encoder import DIMS, LESSON, RECIPES, agreement
from turnprobe.recognizers.training import CHECKPOINT

STREAM = "prosody-encoder"

_RATE = ASR_BASE_RATES[LESSONS]
_LONGEST_PIECE = 15 * _RATE
_VALIDATION_SHARE = 0.2
_SOURCES = {LESSON: Source.of_layer(LESSONS, "0")}


def prosody_stream(experiment: Experiment, trained_on: PathLike | None) -> tuple[Source, dict[str, float]]:
    """Train and cache what is missing. Return the stream, and its agreement on the experiment's test speakers."""
    cache = experiment.cache
    teacher = replace(
        experiment, run=Cache.open(as_path(trained_on or cache.run)).require_task(ASR, "film").run.absolute()
    )
    for own in (cache, teacher.cache):
        own.require_finished(LESSONS, "0")
    identity = {
        "the cuts of checksum": cache.attributes["cut_checksum"],
        "--prosody-from the cuts of checksum": teacher.cache.attributes["cut_checksum"],
        "--preset": experiment.preset,
        "--epochs": experiment.epochs,
        "--limit": experiment.limit,
    }
    # An experiment sent to --out leaves the run's own prosody encoder alone.
    is_another = experiment.out != experiment.run and disagrees(experiment.run / MODELS / STREAM, identity)
    name = STREAM + f"-{checksum_of(identity)}" * bool(is_another)
    folder = experiment.run / MODELS / name
    with working_in(experiment.run), stream_locked(experiment.run, name, wait=True):
        if cache.holds(name) and "agreement" not in cache.settings(name) and not experiment.overwrite:
            raise UserError(f"{cache.run} already has a stream {name}. Use it with --add, or pass --overwrite.")
        claim(folder, identity, experiment.overwrite)
        if not (folder / DESCRIPTION).is_file():
            tested = set(cache.cuts["speaker"][cache.cuts[SPLIT] == TEST])
            experiment.run_alone(partial(_train, teacher, tested, folder))
        spec = EncoderSpec.parse(f"{name}={folder}")
        is_cached = cache.holds(name) and cache.settings(name).get("encoder") == spec.identity()
        if not is_cached or cache_writer.forget_damage(cache, name) or not cache.finished_layers(name):
            experiment.run_alone(partial(_encode, experiment, spec))
        cache_writer.update_stream(cache, name, {"spec": spec.source})  # The run may have moved.
    return Source(name, name, "0"), cache.settings(name)["agreement"]


def _split(teacher: Experiment, tested: set[str]) -> tuple[Ints, Ints]:
    """Return the utterances to learn from and to stop on, by different speakers and none by a test speaker."""
    speakers = teacher.cache.cuts["speaker"]
    usable = in_dealing_order(set(speakers) - tested)
    if len(usable) < 2:
        raise UserError(
            f"The prosody encoder needs two speakers who are not test speakers, and {teacher.run} has {len(usable)}. "
            "Give a larger corpus with --prosody-from."
        )
    stopping = max(round(_VALIDATION_SHARE * len(usable)), 1)
    learning_rows, stopping_rows = (
        np.sort(rng_for(STREAM).permutation(np.flatnonzero(speakers.isin(own)))[: teacher.limit])
        for own in (usable[stopping:], usable[:stopping])
    )
    return learning_rows, stopping_rows


def _train(teacher: Experiment, tested: set[str], folder: Path, resources: Resources) -> None:
    dataset, (rows, stopping) = Dataset((teacher.run,), _SOURCES), _split(teacher, tested)
    model, preset = build_model(PROSODY_ENCODER, {}), RECIPES[teacher.preset].sized_for(len(rows))
    model.calibrate(dataset.sample(rows))

    def pieces(own: list[int]) -> Batch:
        cuts = [dataset.cut(row)[LESSON] for row in own]
        rng = rng_for("piece", *own)
        starts = [rng.integers(max(len(cut) - _LONGEST_PIECE, 0) + 1) for cut in cuts]
        return Batch.of([{LESSON: cut[start:][:_LONGEST_PIECE]} for cut, start in zip(cuts, starts, strict=True)])

    def validate() -> float:
        return float(
            np.mean([model.loss(batch).item() for _, batch in in_batches(dataset, stopping, resources.device)])
        )

    trial = Trial(teacher, STREAM, 0, dataset, rows, replace(preset, epochs=teacher.epochs or preset.epochs), folder)
    history = trial.train(model, resources, score="loss", load=pieces, validate=validate)
    speakers = sorted(set(teacher.cache.cuts["speaker"].iloc[np.concatenate([rows, stopping])]))
    save_model(folder, model, PROSODY_ENCODER, {}, speakers=speakers, scores=history.scores)
    (folder / CHECKPOINT).unlink(missing_ok=True)


@torch.inference_mode()
def _encode(experiment: Experiment, spec: EncoderSpec, resources: Resources) -> None:
    cache, dataset = experiment.cache, Dataset((experiment.run,), _SOURCES)
    model = load_model(Path(spec.location))[0].to(resources.device)
    tested = np.flatnonzero(cache.cuts[SPLIT] == TEST)
    settings: dict[str, Any] = {
        "encoder": spec.identity(),
        "spec": spec.source,
        "revision": None,
        "requested_precision": "auto",
        "options": {},
        "given_options": [],
        "frame_rates": {"0": _RATE},
        "agreement": agreement(model.predictions(batch) for _, batch in in_batches(dataset, tested, resources.device)),
    }
    if cache.holds(spec.name) and cache.settings(spec.name).get("encoder") == spec.identity():
        settings["id"] = cache.settings(spec.name)["id"]  # Repairing it changes no frame.
    cache_writer.create_stream(cache, spec.name, ["0"], settings)
    cache_writer.create_layer(cache, spec.name, "0", DIMS, "float16")
    writer, everything = cache_writer.LayerWriter(cache, spec.name, "0"), np.arange(len(cache.cuts))
    with writer, progress(spec.name, len(everything)) as advance:
        for group in np.array_split(everything, -(-len(everything) // 256)):
            for rows, batch in in_batches(dataset, group, resources.device):
                for row, frames, length in zip(rows, model(batch).cpu().numpy(), batch.lengths, strict=True):
                    writer.add(row, frames[:length])
            advance(len(group))
