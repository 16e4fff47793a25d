"""Phase 1 of `film`: training the prosody encoder, and caching its output as a stream."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import ASR, ASR_BASE_RATES, LESSONS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.corpus.partition import SPLIT, TEST, in_dealing_order
from turnprobe.extract.digests import checksum_of, digest_of
from turnprobe.extract.encoders.specs import EncoderSpec
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Ints, rng_for
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.asr.fitting import Trial, in_batches
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.encoding.specs import holds_model
from turnprobe.pipelines.options import PathLike, as_path
from turnprobe.pipelines.run.files import MODELS
from turnprobe.pipelines.run.guard import as_options
from turnprobe.pipelines.run.locks import stream_locked
from turnprobe.pipelines.run.saved_models import DESCRIPTION, PROSODY_ENCODER, build_model, load_model, save_model
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.state import CUTS, RunState
from turnprobe.pipelines.run.trainings_folder import check_trainings, disagrees, training_in
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.prosody_encoder import DIMS, LESSON, RECIPES, agreement
from turnprobe.recognizers.training import CHECKPOINT

STREAM = "prosody-encoder"

_RATE = ASR_BASE_RATES[LESSONS]
_LONGEST_PIECE = 15 * _RATE
_VALIDATION_SHARE = 0.2
_SOURCES = {LESSON: Source.of_layer(LESSONS, "0")}


@dataclass(frozen=True)
class ProsodyEncoderPlan:
    experiment: Experiment
    teacher: Experiment  # of the run that it learns from
    name: str
    settings: dict[str, Any]

    @classmethod
    def of(cls, experiment: Experiment, trained_on: PathLike | None) -> "ProsodyEncoderPlan":
        """Refuse what cannot be trained, or would take another's place. This changes nothing."""
        cache = experiment.cache
        taught_in = Cache.open(as_path(trained_on or cache.run)).require_task(ASR, "film").run.absolute()
        teacher = replace(experiment, run=taught_in)
        for lessons in (cache, teacher.cache):
            lessons.require_finished(LESSONS, "0")
        _split(teacher, _test_speakers(cache))
        settings = {
            "the cuts of checksum": cache.attributes["cut_checksum"],
            "--prosody-from the cuts of checksum": teacher.cache.attributes["cut_checksum"],
            **as_options({"preset": experiment.preset, "epochs": experiment.epochs, "limit": experiment.limit}),
        }
        name_apart = f"{STREAM}-{checksum_of(settings)}"
        both_runs = (RunState(cache), RunState(teacher.cache))
        settings["the audio and speakers of digest"] = digest_of([state.digest(CUTS) for state in both_runs])
        # An experiment sent to --out leaves the run's own prosody encoder alone.
        is_another = experiment.out != experiment.run and disagrees(experiment.run / MODELS / STREAM, settings)
        plan = cls(experiment, teacher, name_apart if is_another else STREAM, settings)
        if cache.holds(plan.name) and cache.stream(plan.name).kind != Kind.PROSODY_ENCODER and not experiment.overwrite:
            raise UserError(f"{cache.run} already has a stream {plan.name}. Use it with --add, or pass --overwrite.")
        check_trainings(plan.folder, settings, experiment.overwrite)
        return plan

    @property
    def folder(self) -> Path:
        return self.experiment.run / MODELS / self.name

    def cached(self) -> tuple[Source, dict[str, float]]:
        """Train and cache what is missing. Return the stream, and its agreement on the experiment's test speakers."""
        experiment, cache, name = self.experiment, self.experiment.cache, self.name
        with stream_locked(experiment.run, name, wait=True):
            # Other experiments may read it, so it is trained again only for other settings.
            replaces = experiment.overwrite and disagrees(self.folder, self.settings)
            with training_in(self.folder, self.settings, replaces) as folder:
                if not (folder / DESCRIPTION).is_file():
                    experiment.run_alone(partial(_train, self.teacher, _test_speakers(cache), folder))
            spec = EncoderSpec.parse(f"{name}={self.folder}")
            if not _made_by(cache, spec) or cache_writer.find_damage(cache, name) or not cache.finished_layers(name):
                experiment.run_alone(partial(_encode, experiment, spec))
            cache_writer.update_stream(cache, name, spec=spec.source)  # The run may have moved.
        return Source(name, name, "0"), cache.stream(name).agreement or {}


def _test_speakers(cache: Cache) -> set[str]:
    return set(cache.cuts["speaker"][cache.cuts[SPLIT] == TEST])


def _made_by(cache: Cache, spec: EncoderSpec) -> bool:
    return cache.holds(spec.name) and holds_model(spec, cache.stream(spec.name))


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
        np.sort(rng_for(STREAM).permutation(np.flatnonzero(speakers.isin(chosen)))[: teacher.limit])
        for chosen in (usable[stopping:], usable[:stopping])
    )
    return learning_rows, stopping_rows


def _train(teacher: Experiment, tested: set[str], folder: Path, resources: Resources) -> None:
    dataset, (rows, stopping) = Dataset((teacher.run,), _SOURCES), _split(teacher, tested)
    model, preset = build_model(PROSODY_ENCODER, {}), RECIPES[teacher.preset].sized_for(len(rows))
    model.calibrate(dataset.sample(rows))

    def pieces(batch_rows: list[int]) -> Batch:
        cuts = [dataset.cut(row)[LESSON] for row in batch_rows]
        rng = rng_for("piece", *batch_rows)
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
    stream = Stream(
        spec.name,
        Kind.PROSODY_ENCODER,
        # Repairing it changes no frame.
        id=cache.stream(spec.name).id if _made_by(cache, spec) else digest_of(cache.id, spec.digest()),
        layers=["0"],
        frame_rates={"0": _RATE},
        spec=spec.source,
        encoder=spec.identity(),
        model_digest=spec.digest(),
        agreement=agreement(model.predictions(batch) for _, batch in in_batches(dataset, tested, resources.device)),
    )
    cache_writer.create_stream(cache, stream)
    cache_writer.create_layer(cache, spec.name, "0", DIMS, "float16")
    writer, everything = cache_writer.LayerWriter(cache, spec.name, "0"), np.arange(len(cache.cuts))
    with writer, progress(spec.name, len(everything)) as advance:
        for group in np.array_split(everything, -(-len(everything) // 256)):
            for rows, batch in in_batches(dataset, group, resources.device):
                for row, frames, length in zip(rows, model(batch).cpu().numpy(), batch.lengths, strict=True):
                    writer.add(row, frames[:length])
            advance(len(group))
