"""From finished trials to the result tables, in which each experiment replaces only its own rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pandas as pd

from turnprobe.analysis.asr.contrasts import Families, wer_tables
from turnprobe.analysis.asr.paired import DRAWS
from turnprobe.analysis.tables import Tables
from turnprobe.analysis.wer import is_scored_by_character
from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.cache.reading import Cache
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.console import say
from turnprobe.pipelines.reporting import write_report
from turnprobe.pipelines.run.experiment_results import SUMMARY, experiment_key, experiment_store, publish_experiments
from turnprobe.pipelines.run.files import output_files, read_json
from turnprobe.pipelines.run.locks import locked, working_in
from turnprobe.pipelines.run.manifest import versions
from turnprobe.pipelines.run.ownership import OwnFiles
from turnprobe.pipelines.run.saved_models import DESCRIPTION
from turnprobe.pipelines.run.state import RunState
from turnprobe.pipelines.run.store import Store

if TYPE_CHECKING:
    from turnprobe.pipelines.asr.fitting import Trial


_HARDLY_LEARNED = 95.0


def notes_of(trial: "Trial") -> dict[str, Any]:
    return read_json(trial.folder / DESCRIPTION)


def score_trials(experiment: Experiment, trials: Sequence["Trial"], families: Families) -> Tables:
    hypotheses = pd.concat([pd.read_parquet(trial.result) for trial in trials], ignore_index=True)
    tables = wer_tables(hypotheses, families, experiment.protocol)
    trainings = []
    for trial in trials:
        how = notes_of(trial)["training"]
        facts = {"parameters": how["parameters"], "epochs": len(how["scores"]), "best_epoch": how["best_epoch"]}
        trainings.append({"condition": trial.condition, "seed": trial.seed, **facts, "device": how["device"]})
    if experiment.seeds == 1:
        say("With one seed, the intervals cover the test set only, and not the luck of training.")
    if tables["conditions"]["value"].min() > _HARDLY_LEARNED:
        say("Warning: no condition learned to write words. Train with more --epochs or data, or with --preset small.")
    return tables | {"hypotheses": hypotheses, "trainings": pd.DataFrame(trainings)}


@contextmanager
def results_of(experiment: Experiment) -> Iterator[tuple[RunState, Store]]:
    """Give the run as it is now, and the store that the experiments of one folder share."""
    with working_in(experiment.out), locked(experiment.out, "probe", "writing results", wait=True):
        state = RunState(Cache.open(experiment.run))
        yield state, experiment_store(experiment.out, state)


def publish(
    experiment: Experiment, made_from: dict[str, str], tables: Mapping[str, pd.DataFrame], **described: object
) -> Tables:
    """Write the tables and the report. Return the tables, each row led by the experiment's name."""
    summary = experiment.summary() | {"bootstrap_draws": DRAWS, "versions": versions("torch", "numpy", "scipy")}
    if is_scored_by_character(experiment.cache.cuts["text"]):
        say("These transcripts have a script without spaces, so WER counts each of its characters as a word.")
        summary["by_character"] = True
    contents: dict[str, Any] = {name: table for name, table in tables.items() if len(table)}
    with results_of(experiment) as (state, store):
        store.save(
            experiment_key(experiment.name, list(made_from)), contents | {SUMMARY: summary | described}, made_from
        )
        if experiment.overwrite:
            OwnFiles(experiment.out).take_over(output_files(ASR))
        publish_experiments(experiment.out, state, store)
        write_report(experiment.out)
    return {name: table.assign(experiment=experiment.name)[["experiment", *table]] for name, table in tables.items()}


def joined(published: Iterable[Tables]) -> Tables:
    several = list(published)
    names = dict.fromkeys(name for tables in several for name in tables)
    return {name: pd.concat([one[name] for one in several if name in one], ignore_index=True) for name in names}
