"""`turnprobe delta`: fusing one encoder with what fine-tuning changed in another."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import torch

from turnprobe.analysis.tables import Tables
from turnprobe.extract.corpus.partition import SPLITS, TEST
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Ints
from turnprobe.pipelines.asr import delta_streams
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.asr.fitting import Trial, decode, in_batches, rows_that_fit
from turnprobe.pipelines.asr.publishing import joined, notes_of, publish, results_of, score_trials
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.console import say
from turnprobe.pipelines.options import Names, PathLike, command, listed
from turnprobe.pipelines.run.saved_models import build_model
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.state import CUTS, stream_input
from turnprobe.pipelines.run.store import Key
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


@command(Experiment.of)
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
    """Train and test every condition at each training size, and return the tables by name."""
    whole = Experiment.of("delta", run, **options)
    whole.require_utterances()
    cache, experiments = whole.cache, [whole.with_hours(size) for size in _sizes(hours)]
    e, b, named = (Source.parse(cache, text) for text in (reference, tuned, pretrained))
    c = Source.of_layer(named.stream, b.layer)
    if ":" in pretrained and named.layer != b.layer:
        raise UserError(f"{b.label} and {named.label} cannot be subtracted: their layers differ. Name the same one.")
    others = [Source.of_layer(Source.parse(cache, text).stream, b.layer) for text in listed(cross_domain)]
    for source in (b, *others):
        delta_streams.require_subtractable(whole, source, c)
    if not cache.stream(e.stream).tuned_on:
        say(f"Warning: {e.stream} may not be fine-tuned. If so, a gain may only show that {b.stream} saw labels.")

    conditions = _conditions(e, b, c, others)
    with_delta = [name for name in conditions if name not in CONTROLS]
    families = {f"against_{control}": [(name, control) for name in with_delta] for control in CONTROLS}
    roles = {"reference": e, "tuned": b, "pretrained": c} | {f"from {source.stream}": source for source in others}
    streams = {
        role: f"{source.stream}:{source.layer}, {delta_streams.provenance(cache, source.stream)}"
        for role, source in roles.items()
    }
    named_layers = {role: f"{source.stream}:{source.layer}" for role, source in list(roles.items())[:3]}
    plans = [(sized, sized.claim(roles.values(), **named_layers), _rows(sized, conditions)) for sized in experiments]
    published = []
    for sized, claim, rows in plans:
        with sized.working(claim) as experiment:
            tables = score_trials(experiment, trials := _train_all(experiment, conditions, rows), families)
            gates = [(trial.condition, trial.seed, notes_of(trial)["weight_on_delta"]) for trial in trials]
        tables["gates"] = pd.DataFrame(gates, columns=["condition", "seed", "value"]).dropna()
        published.append(publish(sized, claim.made_from, tables | {"cca": _kept_cca(sized, b, c)}, streams=streams))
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
        **{f"concat_from_{source.stream}": _Condition(three | {TUNED: source}, "concat") for source in others},
    }


def _rows(experiment: Experiment, conditions: dict[str, _Condition]) -> Ints:
    alone = [Dataset((experiment.run,), conditions[name].sources) for name in (REFERENCE, TUNED)]
    return rows_that_fit(experiment, min(alone, key=lambda dataset: dataset.frame_rate))


def _train_all(experiment: Experiment, conditions: dict[str, _Condition], rows: Ints) -> list[Trial]:
    # Another utterance of the same split, so that no test frame is met in training.
    lenders = {row: other for split in SPLITS for row, other in partners(experiment.rows(split)).items()}
    recipe, alphabet = experiment.recipe(RECIPES[experiment.preset]), alphabet_of(experiment.texts)
    trials, tasks = [], {}
    for name, condition in conditions.items():
        borrowed = dict.fromkeys((TUNED, PRETRAINED), lenders) if condition.borrows else {}
        dataset = Dataset((experiment.run,), condition.sources, borrowed)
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
    layers = {source.stream: " ".join(experiment.cache.finished_layers(source.stream)) for source in (b, c)}
    reads = sorted([CUTS, stream_input(b.stream), stream_input(c.stream)])
    key = Key("cca", {"_streams": f"{b.stream} {c.stream}"}, reads, details=layers)
    with results_of(experiment) as (_, store):
        if not store.has(key):
            store.keep([(key, {"by_layer": delta_streams.cca_by_layer(experiment, b, c)})])
        return store.table(store.record_of(key), "by_layer")
