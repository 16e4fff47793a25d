"""From finished trials to the result tables, in which each experiment replaces only its own rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from turnprobe.analysis.asr.contrasts import Families, wer_tables
from turnprobe.analysis.asr.paired import DRAWS
from turnprobe.analysis.tables import Tables, read_table
from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.asr.saved_models import DESCRIPTION
from turnprobe.pipelines.console import say
from turnprobe.pipelines.reporting import write_report
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.files import HYPOTHESES, MANIFEST, read_json
from turnprobe.pipelines.run.locks import locked, working_in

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


def publish(experiment: Experiment, tables: Mapping[str, pd.DataFrame], **described: object) -> Tables:
    """Write the tables and the report. Return the tables, each row led by the experiment's name."""
    out, name = experiment.out, experiment.name
    named = {key: table.assign(experiment=name)[["experiment", *table]] for key, table in tables.items()}
    paths = run_folder.table_paths(out, ASR)
    with working_in(out), locked(out, "results", "writing results", wait=True):
        for key, path in paths.items():
            if (table := _merged(read_table(path) if path.is_file() else None, named.get(key), name)) is not None:
                run_folder.write_csv(path, table)
            else:
                path.unlink(missing_ok=True)
        held = pd.read_parquet(out / HYPOTHESES) if (out / HYPOTHESES).is_file() else None
        if (table := _merged(held, named["hypotheses"], name)) is not None:
            with replacing(out / HYPOTHESES) as scratch:
                table.to_parquet(scratch, index=False)
        versions = run_folder.versions("torch", "numpy", "scipy")
        entry = experiment.summary() | {"bootstrap_draws": DRAWS, "versions": versions} | described
        run_folder.record_cache(experiment.cache, out)
        run_folder.update_manifest(out, asr=read_json(out / MANIFEST).get("asr", {}) | {name: entry})
        write_report(out)
    return named


def joined(published: Iterable[Tables]) -> Tables:
    parts = list(published)
    names = dict.fromkeys(name for own in parts for name in own)
    return {name: pd.concat([own[name] for own in parts if name in own], ignore_index=True) for name in names}


def _merged(held: pd.DataFrame | None, new: pd.DataFrame | None, experiment: str) -> pd.DataFrame | None:
    others = None if held is None else held[held["experiment"] != experiment]
    parts = [part for part in (others, new) if part is not None and len(part)]
    return pd.concat(parts).sort_values("experiment", kind="stable") if parts else None
