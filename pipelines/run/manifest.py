"""`manifest.json`: what a folder's results were made from, so that they can be read without the cache."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from turnprobe.extract.cache.layout import ASR, TURNS
from turnprobe.extract.cache.reading import Cache, is_run
from turnprobe.pipelines.run.files import MANIFEST, read_json, read_note, write_json
from turnprobe.pipelines.run.locks import locked


def read_manifest(folder: Path) -> dict[str, Any]:
    return read_json(folder / MANIFEST)


def update_manifest(folder: Path, **sections: object) -> None:
    """A section that is None is removed."""
    with locked(folder, "manifest", "writing the manifest", wait=True):
        merged = read_note(folder / MANIFEST) | sections
        write_json(folder / MANIFEST, {name: section for name, section in merged.items() if section is not None})


def task_of_results(manifest: dict[str, Any]) -> str | None:
    if "asr" in manifest:
        return ASR
    return TURNS if "probe" in manifest else None


def cache_section(cache: Cache, cuts: pd.DataFrame) -> dict[str, Any]:
    """Return the section `extract`. `cuts` has the speakers as the results know them."""
    streams = {name: cache.stream(name).summary() | {"cached_layers": cache.layers(name)} for name in cache.streams()}
    size = {
        "cuts": len(cuts),
        "speakers": cuts["speaker"].nunique(),
        "recordings": cuts["recording"].nunique(),
        "minutes": round((cuts["end"] - cuts["start"]).sum() / 60, 1),
    }
    known = read_note(cache.run / MANIFEST).get("extract", {})
    return {name: known[name] for name in known.keys() & {"versions"}} | cache.attributes | size | {"streams": streams}


def place_of_run(run: Path, folder: Path) -> str:
    """Return the section `run`. A folder inside its run can move with it."""
    run, folder = run.resolve(), folder.resolve()
    return "/".join([".", *(".." for _ in folder.relative_to(run).parts)]) if folder.is_relative_to(run) else str(run)


def run_of(folder: Path) -> Path | None:
    """Return the run that a folder's results came from, if it can be found."""
    folder = folder.resolve()
    if is_run(folder):
        return folder
    manifest = read_note(folder / MANIFEST)
    if "run" in manifest:
        return run if is_run(run := (folder / manifest["run"]).resolve()) else None
    checksum = manifest.get("extract", {}).get("cut_checksum")
    runs_above = filter(is_run, folder.parents)
    return next((run for run in runs_above if Cache.open(run).attributes["cut_checksum"] == checksum), None)


def versions(*packages: str) -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in ("turnprobe", *packages)}
