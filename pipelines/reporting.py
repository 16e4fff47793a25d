"""`turnprobe report`: figures and one HTML file, from result tables that still hold."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from turnprobe.analysis.tables import Results, read_table
from turnprobe.extract.cache.layout import ASR, TURNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.digests import digest_of, file_digest
from turnprobe.extract.errors import DamagedCacheError, UserError
from turnprobe.pipelines.console import say
from turnprobe.pipelines.options import PathLike, as_path, command
from turnprobe.pipelines.run.experiment_results import SUMMARY, experiment_store, publish_experiments
from turnprobe.pipelines.run.files import (
    DRAWN,
    FIGURES,
    MANIFEST,
    PREDICTIONS,
    REPORT,
    TARGETS,
    read_note,
    table_files,
    write_json,
)
from turnprobe.pipelines.run.locks import BusyError, working_in
from turnprobe.pipelines.run.manifest import cache_section, read_manifest, task_of_results, update_manifest
from turnprobe.pipelines.run.outputs import figure_files, withdraw_results
from turnprobe.pipelines.run.ownership import OwnFiles
from turnprobe.pipelines.run.results_folder import held_settings, open_store, published_inputs, require_current
from turnprobe.pipelines.run.state import MadeFrom, RunState, stream_input

_MAKE_AGAIN = {TURNS: "Run `turnprobe probe` again.", ASR: "Run the experiment again."}


@command()
def report(run: PathLike) -> Path:
    """Write the report of a run, or of a folder given to `probe(out=…)`, and return its path."""
    folder = as_path(run)
    task, files = task_of_results(read_manifest(folder)), OwnFiles(folder)
    if task is None and (others := sorted(path.parent for path in folder.glob(f"{TARGETS}/*/{REPORT}"))):
        raise UserError(f"{folder} has no results of its own. Give a target's folder: {', '.join(map(str, others))}.")
    require_current(folder, _MAKE_AGAIN[task or TURNS])
    if task is None or not _tables_in(folder, task):
        raise UserError(f"{folder} has no results to report. Run `turnprobe probe`, or an ASR experiment, first.")
    with working_in(folder, "probe"):
        written = set(files.names()).intersection(table_files(task).values())
        if missing := sorted(name for name in written if not (folder / name).is_file()):
            raise UserError(f"{folder / missing[0]} is missing. {_MAKE_AGAIN[task]}")
        files.require_own([REPORT, *table_files(task).values()])
        return write_report(folder, afresh=True)


def write_report(folder: Path, afresh: bool = False) -> Path:
    """Draw and write, unless that was already done from the very same tables."""
    manifest, files = read_manifest(folder), OwnFiles(folder)
    paths = _tables_in(folder, task_of_results(manifest) or TURNS)
    made_from = digest_of(manifest, version("turnprobe"), [file_digest(path) for path in paths])
    drawn = read_note(folder / DRAWN)
    names = [REPORT, *(f"{FIGURES}/{name}" for name in drawn.get("figures", []))]
    if not afresh and drawn.get("from") == made_from and all((folder / name).is_file() for name in names):
        return folder / REPORT

    from turnprobe.analysis.report.page import build_report

    tables = {path.stem: read_table(path) for path in paths}
    if "example" in tables and files.is_own(PREDICTIONS):
        wanted = [("cut", "==", tables["example"]["cut"].iloc[0])]
        tables["example_predictions"] = pd.read_parquet(folder / PREDICTIONS, filters=wanted)
    page, figures = build_report(Results(tables, manifest))
    files.remove(set(figure_files(files)) - {f"{FIGURES}/{name}" for name in figures})
    for name, content in figures.items():
        files.write(f"{FIGURES}/{name}", content)
    files.write(REPORT, page.encode())
    write_json(folder / DRAWN, {"from": made_from, "figures": list(figures)})
    return folder / REPORT


def _tables_in(folder: Path, task: str) -> list[Path]:
    return [folder / file for file in table_files(task).values() if (folder / file).is_file()]


def after_change(cache: Cache, **about_extraction: object) -> None:
    """Once a command has changed a run's inputs, take back what was made from the old ones, and describe the new."""
    run, state = cache.run, RunState.of(cache, cache.run)
    with suppress(BusyError), working_in(run, "probe"):  # A `probe` that is running checks for itself as it ends.
        if not all(map(state.still_has, published_inputs(run, state.cache))):
            _withdraw_stale(run, state)
    for folder in filter(Path.is_dir, (run / TARGETS).glob("*")):
        own_state, pieces = RunState.of(cache, folder), published_inputs(folder, cache)
        if any(own_state.replaced(piece) or _lacks_stream(own_state, piece) for piece in pieces) and task_of_results(
            read_note(folder / MANIFEST)
        ):
            with suppress(BusyError), working_in(folder, "probe"):
                say(f"Dropped the results in {folder}, whose inputs were replaced. {_MAKE_AGAIN[TURNS]}")
                withdraw_results(OwnFiles(folder), held_settings(folder, cache))
    update_manifest(run, extract=cache_section(state.cache, state.cuts) | about_extraction)


def _lacks_stream(state: RunState, made_from: MadeFrom) -> bool:
    """A file of labels may only be out of reach, but a stream that the run lacks is gone."""
    return any(name.startswith(stream_input("")) and state.digest(name) is None for name in made_from)


def _withdraw_stale(run: Path, state: RunState) -> None:
    from turnprobe.pipelines.study.publishing import publish
    from turnprobe.pipelines.study.study import Settings, Study

    task, settings = task_of_results(read_note(run / MANIFEST)), held_settings(run, state.cache)
    store = experiment_store(run, state) if task == ASR else open_store(run, state, settings)
    say(f"Dropped the results that were made from what has been replaced. {_MAKE_AGAIN[task or TURNS]}")
    if store.holding(SUMMARY) if task == ASR else store.finished() and "--predict" not in settings:
        # If the rest cannot be published now, they wait in the store until the damage is mended.
        with suppress(DamagedCacheError):
            if task == ASR:
                publish_experiments(run, state, store)
            else:
                publish(Study(run.absolute(), Settings.read(settings), state.metadata), store, run)
            write_report(run)
            return
    withdraw_results(OwnFiles(run), settings)
    store.tidy()
