"""`turnprobe report`: figures and one HTML file, from the result tables alone."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from turnprobe.analysis.tables import Results, read_table
from turnprobe.extract.cache.layout import CACHE_FOLDER
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.files import FIGURES, MANIFEST, PARTS, PREDICTIONS, REPORT, PathLike, as_path
from turnprobe.pipelines.run.locks import working_in


def report(run: PathLike) -> Path:
    """Write the report of a run, or of a folder given to `probe(out=…)`, and return its path."""
    folder = as_path(run)
    if (folder / CACHE_FOLDER / "zarr.json").is_file():
        Cache.open(folder)  # It refuses a newer format.
    if {"probe", "asr"}.isdisjoint(run_folder.read_json(folder / MANIFEST)) or not _tables_in(folder):
        raise UserError(f"{folder} has no results to report. Run `turnprobe probe`, or an ASR experiment, first.")
    with working_in(folder, "probe"):
        return write_report(folder, afresh=True)


def _tables_in(folder: Path) -> list[Path]:
    return [path for path in run_folder.table_paths(folder).values() if path.is_file()]


def write_report(folder: Path, afresh: bool = False) -> Path:
    """Draw and write, unless that was already done from the very same tables."""
    paths = _tables_in(folder)
    manifest = run_folder.read_json(folder / MANIFEST)
    digest = hashlib.sha256(json.dumps([manifest, version("turnprobe")], sort_keys=True).encode())
    for path in paths:
        digest.update(path.read_bytes())
    record = folder / PARTS / run_folder.DRAWN
    drawn = run_folder.read_json(record)
    files = [folder / REPORT, *(folder / FIGURES / name for name in drawn.get("figures", []))]
    if not afresh and drawn.get("from") == digest.hexdigest() and all(path.is_file() for path in files):
        return folder / REPORT

    from turnprobe.analysis.report.page import build_report

    tables = {path.stem: read_table(path) for path in paths}
    if "example" in tables and (folder / PREDICTIONS).is_file():
        wanted = [("cut", "==", tables["example"]["cut"].iloc[0])]
        tables["example_predictions"] = pd.read_parquet(folder / PREDICTIONS, filters=wanted)
    page, figures = build_report(Results(tables, manifest))
    for name in set(drawn.get("figures", [])) - set(figures):
        (folder / FIGURES / Path(name).name).unlink(missing_ok=True)
    for name, content in figures.items():
        with replacing(folder / FIGURES / name) as scratch:
            scratch.write_bytes(content)
    with replacing(folder / REPORT) as scratch:
        scratch.write_text(page, encoding="utf-8")
    run_folder.write_json(record, {"from": digest.hexdigest(), "figures": list(figures)})
    return folder / REPORT
