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
from turnprobe.extract.encoders.tuning_record import RECORD, read_record
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment, checked_preset
from turnprobe.pipelines.asr.fitting import Trial, rows_that_fit
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.console import say
from turnprobe.pipelines.encoding.cut_plan import CutPlan
from turnprobe.pipelines.encoding.specs import EncoderSpec
from turnprobe.pipelines.extraction import extract
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.files import PathLike, as_path
from turnprobe.pipelines.run.locks import working_in
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers.tuning import BELOW, RECIPES, WHISPER_RATE_FACTOR, TunedEncoder, tunable_config

_WORK, _STREAM, _CONFIG = ".training", "frozen", "config.json"
_SMALL_TOP = 4
# Cached frames hold none of Whisper's padding, so it learns without any, and must then run without any.
_UNPADDED = {"window": 0.02}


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

    `top` is how many layers learn, or "all". `corpus_options` are those of `cuts`.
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
    plan = CutPlan.read(corpus, **corpus_options)
    asked |= {"encoder": spec.identity(), "corpus_checksum": plan.checksum, **plan.settings()}
    if not _is_finished(folder, asked, overwrite):
        work, layer = folder / _WORK, str(config.num_hidden_layers - count)
        options = _UNPADDED if config.model_type == "whisper" else {}
        how: dict[str, Any] = {"overwrite": overwrite, "device": device, "jobs": jobs}
        with working_in(work, "tuning"):
            frozen = f"{_STREAM}={spec.source}"
            extract(corpus, work, frozen, layers=layer, encoder_options=options, bases=(), **how, **corpus_options)
            experiment = Experiment.of("finetune", work, preset=preset, epochs=epochs, rate=rate, **how)
            experiment = experiment.with_hours(hours)
            experiment.require_utterances()
            dataset = Dataset((work,), {BELOW: Source.of_layer(_STREAM, layer)})
            recipe = RECIPES[preset]
            recipe = replace(recipe, rate=recipe.rate * (WHISPER_RATE_FACTOR if options else 1))
            trial = Trial(
                experiment, folder.name, seed, dataset, rows_that_fit(experiment, dataset), experiment.recipe(recipe)
            )
            record = {"asked": asked, "base": spec.source, "corpus": str(corpus), "options": options}
            with experiment.working([], encoder=asked["encoder"], top=count, hours=hours):
                experiment.run_alone(partial(_tune, trial, record, folder))
        say(f"{folder} is ready, as --encoder or for transformers.")
    shutil.rmtree(folder / _WORK, ignore_errors=True)
    return pd.DataFrame(read_record(str(folder))["wer"]).astype({"wer_before": float})


def _layer_count(top: int | str | None, depth: int, preset: str) -> int:
    if top is None:
        return min(depth, _SMALL_TOP) if preset == "small" else depth
    if top != "all" and not (str(top).isdecimal() and int(top) <= depth):
        raise UserError(f"--top is {top}, and this model has {depth} layers. Give 0 to {depth}, or all.")
    return depth if top == "all" else int(top)


def _is_finished(folder: Path, asked: dict[str, Any], overwrite: bool) -> bool:
    held = read_record(str(folder)).get("asked")
    if held is None and not overwrite:
        run_folder.refuse_foreign(path for path in folder.glob("*") if path.name != _WORK)
    differing = next((name for name in asked if held and held.get(name) != asked[name]), None)
    if held and differing and not overwrite:
        raise UserError(
            f"{folder} was fine-tuned with {differing} {held.get(differing)}, and this command has {asked[differing]}. "
            "Use another folder, or pass --overwrite to replace it."
        )
    return bool(held) and not differing and (folder / _CONFIG).is_file()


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
    # Nothing loads without its config, so no model is ever met without the record of whom it saw.
    (folder / _CONFIG).unlink(missing_ok=True)
    run_folder.write_json(folder / RECORD, record)
    for path in sorted(ready.iterdir(), key=lambda path: path.name == _CONFIG):
        path.replace(folder / path.name)
