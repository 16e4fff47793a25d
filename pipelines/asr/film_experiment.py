"""`turnprobe film`: does a side input lower WER by its information, or only by the parameters that read it?"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import torch

from turnprobe.analysis.asr.contrasts import with_holm
from turnprobe.analysis.tables import Tables
from turnprobe.extract.corpus.partition import TEST
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Ints
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.asr.fitting import Trial, decode, in_batches, rows_that_fit
from turnprobe.pipelines.asr.prosody_stream import ProsodyEncoderPlan
from turnprobe.pipelines.asr.publishing import joined, notes_of, publish, score_trials
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.options import Names, PathLike, command, listed, one_or_more
from turnprobe.pipelines.run.saved_models import build_model
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers.batches import partners
from turnprobe.recognizers.ctc import alphabet_of
from turnprobe.recognizers.film import PRESETS, SIDE

BASELINE, NULL_CONTROL, LEARNED = CONDITIONS = ("baseline", "null_control", "learned")
FAMILIES = {
    "mechanism": [(NULL_CONTROL, BASELINE)],
    "information": [(LEARNED, NULL_CONTROL)],
    "interventions": [(name, LEARNED) for name in ("time_shuffle", "substitute", "zero")],
}


@dataclass(frozen=True)
class _Plan:
    """One run's experiment, once it is known to be possible."""

    experiment: Experiment
    backbone: list[Source]
    rows: Ints  # to train on
    side: Source | ProsodyEncoderPlan
    settings: dict[str, Any]


@dataclass(frozen=True)
class _Outcome:
    experiment: Experiment
    made_from: dict[str, str]
    tables: Tables
    described: dict[str, Any]


@command(Experiment.of)
def film(
    runs: PathLike | Iterable[PathLike],
    *,
    encoder: str | None = None,
    layers: Names = None,
    add: str | None = None,
    prosody_from: PathLike | None = None,
    **options: Any,
) -> Tables:
    """Train and test the three conditions on each run, correct across the runs, and return the tables by name."""
    experiments = list(dict.fromkeys(Experiment.of("film", run, **options) for run in one_or_more(runs)))
    if len({experiment.out for experiment in experiments}) < len(experiments):
        raise UserError("--out holds the results of one run. Leave it out, or give one run.")
    if add and prosody_from:
        raise UserError("--add replaces the prosody encoder that --prosody-from would train. Give one of the two.")
    for experiment in experiments:
        experiment.require_utterances()
    plans = [_plan(experiment, encoder, listed(layers), add, prosody_from) for experiment in experiments]
    outcomes = list(map(_run, plans))

    contrasts = with_holm(pd.concat([outcome.tables["contrasts"] for outcome in outcomes], ignore_index=True))
    size, published = len(contrasts) // len(outcomes), []
    for place, outcome in enumerate(outcomes):
        tables = outcome.tables | {"contrasts": contrasts.iloc[place * size :][:size]}
        described = outcome.described | {"corrected_over_runs": len(outcomes)}
        tables = publish(outcome.experiment, outcome.made_from, tables, **described)
        if len(outcomes) > 1:
            tables = {name: table.assign(run=str(outcome.experiment.run)) for name, table in tables.items()}
        published.append(tables)
    return joined(published)


def _plan(
    experiment: Experiment, encoder: str | None, layers: list[str], add: str | None, prosody_from: PathLike | None
) -> _Plan:
    backbone = _backbone(experiment, encoder, layers, add)
    rows = rows_that_fit(experiment, _dataset(experiment, backbone))
    added = [Source.parse(experiment.cache, add)] if add else []
    settings = {
        "encoder": backbone[0].stream,
        "layers": [source.layer for source in backbone],
        "add": added[0].label if added else None,
        "prosody_from": bool(prosody_from),
    }
    experiment.claim([*backbone, *added], **settings)
    side = added[0] if added else ProsodyEncoderPlan.of(experiment, prosody_from)
    return _Plan(experiment, backbone, rows, side, settings)


def _dataset(experiment: Experiment, backbone: list[Source]) -> Dataset:
    return Dataset((experiment.run,), {source.layer: source for source in backbone})


def _backbone(experiment: Experiment, encoder: str | None, layers: list[str], add: str | None) -> list[Source]:
    cache = experiment.cache
    choices = [name for name in experiment.encoders() if name != (add or "").partition(":")[0]] or experiment.encoders()
    if encoder is None and len(choices) != 1:
        held = (
            f"has {', '.join(choices)}" if choices else "has no encoder. Add one with `turnprobe extract`, or use fbank"
        )
        raise UserError(f"{cache.run} {held}. Name the backbone with --encoder.")
    stream = Source.parse(cache, encoder or choices[0]).stream
    cached = cache.layers(stream)
    sources = [Source.of_layer(stream, layer) for layer in layers or cached]
    if len({(source.dims(cache), cache.frame_rate(stream, source.layer)) for source in sources}) != 1:
        raise UserError(f"The layers of {stream} differ in width or frame rate. Choose some that agree with --layers.")
    return sorted(sources, key=lambda source: cached.index(source.layer))


def _run(plan: _Plan) -> _Outcome:
    backbone, rows, cache = plan.backbone, plan.rows, plan.experiment.cache
    stream, layers, plain = backbone[0].stream, plan.settings["layers"], _dataset(plan.experiment, backbone)
    side, agreement = (plan.side, {}) if isinstance(plan.side, Source) else plan.side.cached()
    claim = plan.experiment.claim([*backbone, side], **plan.settings)
    with plan.experiment.working(claim) as experiment:
        recipe = experiment.recipe(PRESETS[experiment.preset].recipe)
        head = head_settings(experiment, backbone)
        front_end = cache.stream(stream).layers[0]
        modulated = [layer for layer in layers if layer != front_end] or layers
        modules = head | {"modulated": modulated, "side_dims": side.dims(cache)}
        settings = {BASELINE: head, NULL_CONTROL: modules, LEARNED: modules | {"listens": True}}
        datasets = {LEARNED: replace(plain, sources={**plain.sources, SIDE: side})}
        trials = [
            Trial(experiment, condition, seed, datasets.get(condition, plain), rows, recipe)
            for condition in CONDITIONS
            for seed in range(experiment.seeds)
        ]
        slowest_first = {trial.result: partial(train_film, trial, settings[trial.condition]) for trial in trials[::-1]}
        experiment.run_unfinished(slowest_first, recipe.epochs)
        tables = score_trials(experiment, trials, FAMILIES)
        tables["rho"] = pd.DataFrame(
            {"condition": trial.condition, "seed": trial.seed, "layer": layer, "value": value}
            for trial in trials
            for layer, value in notes_of(trial)["rho"].items()
        )
    if agreement:
        tables["prosody_encoder"] = pd.DataFrame({"target": list(agreement), "value": list(agreement.values())})
    return _Outcome(
        plan.experiment, claim.made_from, tables, {"encoder": stream, "layers": layers, "added": side.label}
    )


def head_settings(experiment: Experiment, backbone: list[Source]) -> dict[str, Any]:
    """Describe the recogniser without any module."""
    preset, layers = PRESETS[experiment.preset], [source.layer for source in backbone]
    sizes = {"dims": backbone[0].dims(experiment.cache), "width": preset.width, "hidden": preset.hidden}
    return sizes | {"depth": preset.depth, "alphabet": alphabet_of(experiment.texts), "layers": layers}


def train_film(trial: Trial, settings: dict[str, Any], resources: Resources) -> None:
    model, dataset, rows = build_model("film", settings, trial.seed), trial.dataset, trial.experiment.rows(TEST)
    if model.listens:
        model.calibrate(replace(dataset, sources={SIDE: dataset.sources[SIDE]}).sample(trial.rows))
    history = trial.train(model, resources)
    found = {trial.condition: decode(model, dataset, rows, resources.device)}
    rho = {}
    if model.modulated:
        with torch.inference_mode():
            total = torch.stack(
                [model.residual_sums(batch) for _, batch in in_batches(dataset, rows, resources.device)]
            ).sum(dim=0)
        rho = dict(zip(model.modulated, (total / dataset.lengths[rows].sum()).tolist(), strict=True))
    trial.save(model, "film", settings, history, resources, rho=rho)
    if model.listens:
        found["time_shuffle"] = decode(model, replace(dataset, shuffled=(SIDE,)), rows, resources.device)
        found["substitute"] = decode(model, replace(dataset, borrowed={SIDE: partners(rows)}), rows, resources.device)
        model.listens = False
        found["zero"] = decode(model, dataset, rows, resources.device)
    trial.finish(found)
