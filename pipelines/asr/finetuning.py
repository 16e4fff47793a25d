"""`turnprobe finetune`: character CTC on an encoder's top layers, saved as an ordinary Hugging Face folder."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.corpus.partition import TEST, TRAIN, VALIDATION
from turnprobe.extract.digests import FileDigests
from turnprobe.extract.encoders.specs import EncoderSpec
from turnprobe.extract.encoders.tuning_record import RECORD, read_record
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment, checked_preset
from turnprobe.pipelines.asr.fitting import Trial, rows_that_fit
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.console import say
from turnprobe.pipelines.cutting import CorpusOptions
from turnprobe.pipelines.encoding.cut_plan import CutPlan
from turnprobe.pipelines.extraction import extract
from turnprobe.pipelines.options import PathLike, as_path, command
from turnprobe.pipelines.run.files import write_json
from turnprobe.pipelines.run.guard import require_same
from turnprobe.pipelines.run.locks import working_in
from turnprobe.pipelines.run.ownership import refuse_foreign
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.staging import swap_in, undone_if_refused
from turnprobe.recognizers.tuning import BELOW, RECIPES, WHISPER_RATE_FACTOR, TunedEncoder, tunable_config

_WORK, _STREAM, _CONFIG = ".training", "frozen", "config.json"
_SMALL_TOP = 4
# Cached frames hold none of Whisper's padding, so it learns without any, and must then run without any.
_UNPADDED = {"window": 0.02}


@command(CorpusOptions.of)
def finetune(
    corpus: PathLike,
    folder: PathLike,
    encoder: PathLike,
    *,
    top: int | str | None = None,
    hours: float | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    rate: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
    device: str | None = None,
    jobs: int | None = None,
    skip_errors: bool = False,
    **corpus_options: Any,
) -> pd.DataFrame:
    """Train on the corpus's training speakers, and return the WER of the others, before and after.

    `top` is how many layers learn, or "all". The options after `skip_errors` are those of `cuts`.
    """
    folder, spec = as_path(folder).absolute(), EncoderSpec.parse(encoder)
    preset = checked_preset(preset, device, epochs=epochs, rate=rate, hours=hours)
    if spec.kind or Path(spec.location).resolve() == folder.resolve():
        raise UserError(
            f"{spec.source} cannot be fine-tuned into {folder}. Give a Hugging Face model and a new folder."
        )
    config = tunable_config(spec.source)
    count = _layer_count(top, config.num_hidden_layers, preset)
    corpus_options |= {"task": ASR, "skip_errors": skip_errors}
    asked = {"top": count, "hours": hours, "preset": preset, "epochs": epochs, "rate": rate, "seed": seed}
    plan = CutPlan.read(corpus, FileDigests(), **corpus_options)
    asked |= {"encoder": spec.identity(), "encoder_digest": spec.digest(), **plan.contents, **plan.settings()}
    if overwrite or not _is_finished(folder, asked):
        work, layer = folder / _WORK, str(config.num_hidden_layers - count)
        options = _UNPADDED if config.model_type == "whisper" else {}
        how: dict[str, Any] = {"overwrite": overwrite, "device": device, "jobs": jobs}
        with undone_if_refused(work), working_in(work, "tuning"):
            frozen = f"{_STREAM}={spec.source}"
            extract(corpus, work, frozen, layers=layer, encoder_options=options, bases=(), **how, **corpus_options)
            experiment = Experiment.of("finetune", work, preset=preset, epochs=epochs, rate=rate, **how)
            experiment = experiment.with_hours(hours)
            experiment.require_utterances()
            dataset = Dataset((work,), {BELOW: Source.of_layer(_STREAM, layer)})
            rows, recipe = rows_that_fit(experiment, dataset), RECIPES[preset]
            recipe = experiment.recipe(replace(recipe, rate=recipe.rate * (WHISPER_RATE_FACTOR if options else 1)))
            record = {"asked": asked, "base": spec.source, "corpus": str(corpus), "options": options}
            claim = experiment.claim([], encoder=asked["encoder"], top=count, hours=hours)
            with experiment.working(claim) as in_training:
                trial = Trial(in_training, folder.name, seed, dataset, rows, recipe)
                in_training.run_alone(partial(_tune, trial, record, folder))
        say(f"{folder} is ready, as --encoder or for transformers.")
    shutil.rmtree(folder / _WORK, ignore_errors=True)
    return pd.DataFrame(read_record(str(folder))["wer"]).astype({"wer_before": float})


def _layer_count(top: int | str | None, depth: int, preset: str) -> int:
    if top is None:
        return min(depth, _SMALL_TOP) if preset == "small" else depth
    if top != "all" and not (str(top).isdecimal() and int(top) <= depth):
        raise UserError(f"--top is {top}, and this model has {depth} layers. Give 0 to {depth}, or all.")
    return depth if top == "all" else int(top)


def _is_finished(folder: Path, asked: dict[str, Any]) -> bool:
    if (held := read_record(str(folder)).get("asked")) is None:
        refuse_foreign(path for path in folder.glob("*") if path.name != _WORK)
        return False
    require_same(held, asked, f"{folder} was fine-tuned", "Use another folder, or pass --overwrite to replace it.")
    return (folder / _CONFIG).is_file()


def _tune(trial: Trial, record: dict[str, Any], folder: Path, resources: Resources) -> None:
    experiment, held_out = trial.experiment, (VALIDATION, TEST)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(trial.seed)
        model = TunedEncoder(record["base"], [experiment.texts[row] for row in trial.rows], record["asked"]["top"])
    model.to(resources.device).eval()
    before = [trial.wer_of(model, split, resources) if model.has_own_head else None for split in held_out]
    history = trial.train(model, resources)
    after = [trial.wer_of(model, split, resources) for split in held_out]

    splits, earlier = experiment.summary()["splits"], read_record(record["base"])
    seen = {*experiment.seen_speakers(), *earlier.get("speakers", ())}
    record = record | {
        "corpus_checksum": record["asked"]["corpus_checksum"],
        "hours": splits[TRAIN]["hours"],
        "speakers": sorted(seen),
        "held_out_speakers": sorted(set(splits[TEST]["speakers"]) - seen),
        "alphabet": model.alphabet,
        "blank": model.blank,
        "scores": history.scores,
        "wer": [
            {"split": split, "speakers": len(splits[split]["speakers"]), "wer_before": first, "wer": last}
            for split, first, last in zip(held_out, before, after, strict=True)
        ],
    }
    ready = folder / _WORK / "ready"
    ready.mkdir(exist_ok=True)
    model.save(ready)
    write_json(ready / RECORD, record)
    # Nothing loads without its config, so no model is ever met without the record of whom it saw.
    swap_in(ready, folder, sorted((path.name for path in ready.glob("[!.]*")), key=lambda name: name == _CONFIG))
