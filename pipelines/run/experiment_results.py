"""The results of ASR experiments: each is one result of the store, and the tables hold the rows of all."""

from pathlib import Path

import pandas as pd

from turnprobe.analysis.tables import read_table
from turnprobe.extract.cache.layout import ASR
from turnprobe.pipelines.run.files import ASR_TABLES, HYPOTHESES, MANIFEST, read_note, table_files
from turnprobe.pipelines.run.manifest import cache_section, place_of_run, update_manifest
from turnprobe.pipelines.run.outputs import withdraw_report, write_tables
from turnprobe.pipelines.run.ownership import OwnFiles
from turnprobe.pipelines.run.released import experiment_inputs
from turnprobe.pipelines.run.state import RunState
from turnprobe.pipelines.run.store import Key, Store

SUMMARY = "summary"  # an experiment's entry in the manifest


def experiment_key(name: str, reads: list[str]) -> Key:
    return Key("asr", {"experiment": name}, sorted(reads), [name])


def experiment_store(folder: Path, state: RunState) -> Store:
    """Open the store. An experiment that is published but not in it, as after an upgrade, is read from the tables."""
    store, manifest = Store(folder, state, {}), read_note(folder / MANIFEST)
    stored = {record.key.columns["experiment"] for record in store.holding(SUMMARY)}
    for name, summary in manifest.get("asr", {}).items():
        if name not in stored:
            made_from = experiment_inputs(folder, state.cache, manifest, name)
            store.save(experiment_key(name, list(made_from)), _published(folder, name) | {SUMMARY: summary}, made_from)
    return store


def _published(folder: Path, experiment: str) -> dict[str, pd.DataFrame]:
    files = OwnFiles(folder)
    tables = {name: read_table(folder / file) for name, file in table_files(ASR).items() if files.is_own(file)}
    if files.is_own(HYPOTHESES):
        tables["hypotheses"] = pd.read_parquet(folder / HYPOTHESES)
    rows = {name: table[table["experiment"] == experiment].drop(columns="experiment") for name, table in tables.items()}
    return {name: table for name, table in rows.items() if len(table)}


def publish_experiments(folder: Path, state: RunState, store: Store) -> None:
    files, tables = OwnFiles(folder), store.gather(*ASR_TABLES, "hypotheses")
    if store.stale():
        withdraw_report(files)
    write_tables(files, ASR, tables)
    if "hypotheses" in tables:
        files.write(HYPOTHESES, tables["hypotheses"].to_parquet(index=False))
    summaries = {
        record.key.columns["experiment"]: store.document(record, SUMMARY) | {"made_from": record.made_from}
        for record in store.holding(SUMMARY)
    }
    extract, run = cache_section(state.cache, state.cuts), place_of_run(state.cache.run, folder)
    update_manifest(folder, extract=extract, asr=summaries, run=run, probe=None, made_from=None)
    store.tidy()
