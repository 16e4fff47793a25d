"""Whether a folder's results still hold, and whether a command may add to them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from turnprobe.extract.cache.reading import Cache, is_run
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.console import say
from turnprobe.pipelines.run import released
from turnprobe.pipelines.run.files import MANIFEST, output_files, read_note
from turnprobe.pipelines.run.guard import require_same
from turnprobe.pipelines.run.manifest import read_manifest, run_of, task_of_results
from turnprobe.pipelines.run.ownership import OwnFiles, refuse_foreign
from turnprobe.pipelines.run.state import ROLES, MadeFrom, RunState, is_setting
from turnprobe.pipelines.run.store import METHOD_VERSION, Store, records_in
from turnprobe.probes.targets.turn_ends import TURN_END

_OF_TURN_ENDS = {"--predict": TURN_END}  # which its results do not record
_REMEDY = "Send these to another folder with --out, or replace those with --overwrite."


def published_inputs(folder: Path, cache: Cache) -> list[MadeFrom]:
    """Return what a folder's tables were made from, in one or more pieces."""
    manifest = read_note(folder / MANIFEST)
    if "made_from" in manifest:
        return [manifest["made_from"]]
    if "asr" in manifest:
        return [released.experiment_inputs(folder, cache, manifest, name) for name in manifest["asr"]]
    earlier: list[MadeFrom] = [result.made_from for result in released.released_results(folder, cache, manifest)]
    return earlier + [record.made_from for record in records_in(folder).values()]


def held_settings(folder: Path, cache: Cache) -> dict[str, str]:
    pieces = published_inputs(folder, cache)
    return {name: value for name, value in pieces[0].items() if is_setting(name)} if pieces else {}


def latest_settings(folder: Path, cache: Cache) -> dict[str, str]:
    """Return the settings of a folder's results, even if all of those have been taken back."""
    return held_settings(folder, cache) or read_note(folder / MANIFEST).get("last_settings", {})


def require_current(folder: Path, remedy: str, pieces: list[MadeFrom] | None = None) -> None:
    """Refuse results, or these pieces of them, whose inputs were replaced. With no run at hand, none can have been."""
    if (run := run_of(folder)) is None:
        return
    state = RunState.of(Cache.open(run), folder)
    for made_from in published_inputs(folder, state.cache) if pieces is None else pieces:
        if replaced := state.replaced(made_from):
            raise UserError(f"The results in {folder} were made before {run} changed its {replaced[0]}. {remedy}")


def check_results_folder(folder: Path, state: RunState, settings: MadeFrom, overwrite: bool) -> None:
    """Refuse to write results where they would take the place of a user's files, or of results that still hold."""
    cache, is_elsewhere = state.cache, folder.resolve() != state.cache.run.resolve()
    if is_elsewhere and is_run(folder):
        raise UserError(f"{folder} is another run, with results of its own. Give --out another folder.")
    if state.audit:
        state.audit.require_tables()
    if overwrite:
        return
    if is_elsewhere and "extract" not in read_note(folder / MANIFEST):
        refuse_foreign([folder / MANIFEST])
    manifest = read_manifest(folder)
    pieces = published_inputs(folder, cache)
    if is_elsewhere and not all(map(state.still_has, pieces)) and not _came_from(folder, manifest, cache):
        raise UserError(f"{folder} holds the results of another run, or of other cuts. {_REMEDY}")
    if held := held_settings(folder, cache):
        require_same(_OF_TURN_ENDS | held, _OF_TURN_ENDS | dict(settings), f"{folder} holds results made", _REMEDY)
    OwnFiles(folder).require_own(output_files(cache.task))


def _came_from(folder: Path, manifest: dict[str, Any], cache: Cache) -> bool:
    if task_of_results(manifest) is None:  # Nothing was published, so little can be lost.
        return True
    return (
        run_of(folder) == cache.run.resolve()
        and manifest["extract"]["cut_checksum"] == cache.attributes["cut_checksum"]
    )


def open_store(folder: Path, state: RunState, settings: MadeFrom) -> Store:
    """Open the store for writing, in which the results of an earlier method then count as lost."""
    store = Store(folder, state, settings)
    released.migrate(store, released.released_results(folder, state.cache, read_note(folder / MANIFEST)))
    current = filter(store.is_current, store.records.values())
    if outdated := [record.key for record in current if record.key.details.get("method") != METHOD_VERSION]:
        say(f"{folder} holds results of an earlier method. They are to be made afresh, and verdicts may change.")
    for key in outdated:
        reads, details = sorted({*key.reads, ROLES}), key.details | {"method": METHOD_VERSION}
        store.keep([(replace(key, reads=reads, details=details), {})])
    return store
