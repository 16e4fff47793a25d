"""`turnprobe delta`: fusing one encoder with what fine-tuning changed in another."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import torch

from turnprobe.analysis.tables import Tables
from turnprobe.extract.corpus.partition import SPLITS, TEST
from turnprobe.extract.errors import UserError
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.asr import delta_streams
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.asr.fitting import Trial, decode, in_batches, rows_that_fit
from turnprobe.pipelines.asr.publishing import joined, notes_of, publish, score_trials
from turnprobe.pipelines.asr.saved_models import build_model
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.console import say
from turnprobe.pipelines.options import Names, listed
from turnprobe.pipelines.run.files import PathLike
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers.batches import partners
from turnprobe.recognizers.ctc import alphabet_of
from turnprobe.recognizers.fusion import FUSIONS, PRETRAINED, RECIPES, REFERENCE, TUNED, Gated, Weighted

CONCAT_TUNED, CONCAT_NULL = "concat_tuned", "concat_null"
CONTROLS = (REFERENCE, TUNED, CONCAT_TUNED, CONCAT_NULL)


@dataclass(frozen=True)
class _Condition:
    sources: dict[str, Source]
    fusion: str | None = None
    borrows: bool = False


def delta(
    run: PathLike,
    reference: str,
    tuned: str,
    pretrained: str,
    *,
    cross_domain: Names = None,
    hours: Names | float | list[float] = None,
    **options: Any,
) -> Tables:
    """Train and test every condition at each training size, and return the tables by name.

    `options` are those of `Experiment.of`.
    """
    whole = Experiment.of("delta", run, **options)
    whole.require_utterances()
    cache, experiments = whole.cache, [whole.with_hours(own) for own in _sizes(hours)]
    e, b, named = (Source.parse(cache, text) for text in (reference, tuned, pretrained))
    c = Source.of_layer(named.stream, b.layer)
    if ":" in pretrained and named.layer != b.layer:
        raise UserError(f"{b.label} and {named.label} cannot be subtracted: their layers differ. Name the same one.")
    others = [Source.of_layer(Source.parse(cache, text).stream, b.layer) for text in listed(cross_domain)]
    for own in (b, *others):
        delta_streams.require_subtractable(whole, own, c)
    if "tuned_on" not in cache.settings(e.stream):
        say(f"Warning: {e.stream} may not be fine-tuned. If so, a gain may only show that {b.stream} saw labels.")

    conditions = _conditions(e, b, c, others)
    with_delta = [name for name in conditions if name not in CONTROLS]
    families = {f"against_{control}": [(name, control) for name in with_delta] for control in CONTROLS}
    roles = {"reference": e, "tuned": b, "pretrained": c} | {f"from {own.stream}": own for own in others}
    streams = {
        role: f"{own.stream}:{own.layer}, {delta_streams.provenance(cache, own.stream)}" for role, own in roles.items()
    }
    published, cca = [], None
    for experiment in experiments:
        named_layers = {role: f"{own.stream}:{own.layer}" for role, own in list(roles.items())[:3]}
        with experiment.working(roles.values(), **named_layers):
            tables = score_trials(experiment, trials := _train_all(experiment, conditions), families)
            cca = _kept_cca(experiment, b, c) if cca is None else cca
        gates = [(own.condition, own.seed, notes_of(own)["weight_on_delta"]) for own in trials]
        tables["gates"] = pd.DataFrame(gates, columns=["condition", "seed", "value"]).dropna()
        published.append(publish(experiment, tables | {"cca": cca}, streams=streams))
    return joined(published)


def _sizes(hours: Any) -> list[float | None]:
    texts = listed(str(hours) if isinstance(hours, float) else hours) or ["all"]
    try:
        return list(dict.fromkeys(None if text == "all" else float(text) for text in texts))
    except ValueError as error:
        raise UserError(f"--hours cannot be {','.join(texts)!r}. Give numbers or all, as in 1,5,all.") from error


def _conditions(e: Source, b: Source, c: Source, others: list[Source]) -> dict[str, _Condition]:
    three = {REFERENCE: e, TUNED: b, PRETRAINED: c}
    return {
        REFERENCE: _Condition({REFERENCE: e}),
        TUNED: _Condition({TUNED: b}),
        CONCAT_TUNED: _Condition({REFERENCE: e, TUNED: b}, "concat"),
        CONCAT_NULL: _Condition(three, "concat", borrows=True),
        **{fusion: _Condition(three, fusion) for fusion in FUSIONS},
        **{f"concat_from_{own.stream}": _Condition(three | {TUNED: own}, "concat") for own in others},
    }


def _train_all(experiment: Experiment, conditions: dict[str, _Condition]) -> list[Trial]:
    alone = [Dataset((experiment.run,), conditions[name].sources) for name in (REFERENCE, TUNED)]
    rows = rows_that_fit(experiment, min(alone, key=lambda dataset: dataset.frame_rate))
    # Another utterance of the same split, so that no test frame is met in training.
    lenders = {row: other for split in SPLITS for row, other in partners(experiment.rows(split)).items()}
    recipe, alphabet = experiment.recipe(RECIPES[experiment.preset]), alphabet_of(experiment.texts)
    trials, tasks = [], {}
    for name, condition in conditions.items():
        dataset = Dataset(
            (experiment.run,), condition.sources, dict.fromkeys((TUNED, PRETRAINED) * condition.borrows, lenders)
        )
        dims = [source.dims(experiment.cache) for source in list(condition.sources.values())[:2]]
        settings = {
            "alphabet": alphabet,
            "dims": dims,
            "fusion": condition.fusion,
            "subtracts": PRETRAINED in condition.sources,
        }
        for seed in range(experiment.seeds):
            trials.append(trial := Trial(experiment, name, seed, dataset, rows, recipe))
            tasks[trial.result] = partial(_train, trial, settings)
    experiment.run_unfinished(dict(reversed(tasks.items())), recipe.epochs)
    return trials


def _train(trial: Trial, settings: dict[str, Any], resources: Resources) -> None:
    model, dataset, rows = build_model("fusion", settings, trial.seed), trial.dataset, trial.experiment.rows(TEST)
    model.calibrate(dataset.sample(trial.rows))
    history, weight = trial.train(model, resources), None
    if isinstance(model.fusion, Weighted | Gated):
        with torch.inference_mode():
            total = sum(
                model.weight_on_delta(batch).sum().item() for _, batch in in_batches(dataset, rows, resources.device)
            )
        weight = total / dataset.lengths[rows].sum()
    trial.save(model, "fusion", settings, history, resources, weight_on_delta=weight, borrowed=list(dataset.borrowed))
    trial.finish({trial.condition: decode(model, dataset, rows, resources.device)})


def _kept_cca(experiment: Experiment, b: Source, c: Source) -> pd.DataFrame:
    layers = [len(experiment.cache.finished_layers(own.stream)) for own in (b, c)]
    if not (path := experiment.folder / "cca-{}-{}.parquet".format(*layers)).is_file():
        with replacing(path) as scratch:
            delta_streams.cca_by_layer(experiment, b, c).to_parquet(scratch, index=False)
    return pd.read_parquet(path)
