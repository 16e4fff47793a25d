"""The files of a run beside its cache, written so that an interruption never leaves half of one."""

import json
import os
import platform
import shutil
import zlib
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.run.locks import locked

PathLike = str | os.PathLike[str]

MANIFEST = "manifest.json"
PARTS = "parts"
RESULTS = "results"
FIGURES = "figures"
PREDICTIONS = "predictions.parquet"
REPORT = "report.html"
DETECTOR = "detector.json"
STUDY, DRAWN = "study.json", "drawn.json"  # in PARTS: the settings of its rows, and what the report was made from
TABLES = (
    "curve", "verdicts", "layers", "penalties", "baselines", "reconstruction", "features", "selection", "agreement",
    "refit", "similarity", "example", "audit", "endpointing", "operating_points", "pause_lengths",
    "groups",
)  # fmt: skip
MODELS, HYPOTHESES = "models", "hypotheses.parquet"
ASR_TABLES = (
    "wer", "conditions", "contrasts", "trainings", "rho", "prosody_encoder", "gates", "cca", "tags", "tag_contrasts",
    "tag_counts", "tag_times", "tag_summary",
)  # fmt: skip

_FORMULA_START = r"^(?=[=+@\t\r-])"


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser()


def one_or_more(paths: PathLike | Iterable[PathLike]) -> Iterable[PathLike]:
    return paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]


def checksum_of(value: object) -> str:
    """Name settings or contents briefly. Run folders keep these, so how they are made must not change."""
    return f"{zlib.crc32(repr(value).encode()):08x}"


def write_json(path: Path, content: object) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is damaged. Delete it and run the command again.") from error


def update_manifest(folder: Path, **sections: object) -> None:
    with locked(folder, "manifest", "writing the manifest", wait=True):
        write_json(folder / MANIFEST, read_json(folder / MANIFEST) | sections)


def record_cache(cache: Cache, folder: Path, **more: object) -> None:
    """Describe the cache in a folder's manifest, so that its results can be read without it."""
    streams = {}
    for stream in cache.streams():
        settings = cache.settings(stream)
        for bulky in ("columns", "delays", "frame_rates"):
            settings.pop(bulky, None)
        streams[stream] = settings | {"cached_layers": cache.layers(stream)}
    size = {
        "cuts": len(cache.cuts),
        "speakers": cache.cuts["speaker"].nunique(),
        "recordings": cache.cuts["recording"].nunique(),
        "minutes": round((cache.cuts["end"] - cache.cuts["start"]).sum() / 60, 1),
    }
    known = read_json(cache.run / MANIFEST).get("extract", {})
    update_manifest(folder, extract=known | cache.attributes | size | {"streams": streams} | more)


def versions(*packages: str) -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in ("turnprobe", *packages)}


def csv_text(table: pd.DataFrame) -> str:
    """Return CSV in which no text can run as a spreadsheet formula."""
    texts = table.select_dtypes(include=["str", "object"]).columns
    safe = {column: table[column].astype("str").str.replace(_FORMULA_START, "'", regex=True) for column in texts}
    return table.assign(**safe).to_csv(index=False, lineterminator="\n")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    with replacing(path) as scratch:
        scratch.write_text(csv_text(table), encoding="utf-8")


def table_paths(folder: Path, task: str | None = None) -> dict[str, Path]:
    """Return where a task's tables go. By default, the task is that of the results in the folder."""
    return {name: folder / RESULTS / f"{name}.csv" for name in (ASR_TABLES if _is_asr(folder, task) else TABLES)}


def output_paths(folder: Path, task: str | None = None) -> list[Path]:
    """List what a task's results take up, other than parts, models and figures."""
    names = (HYPOTHESES,) if _is_asr(folder, task) else (PREDICTIONS, DETECTOR)
    return [*(folder / name for name in (*names, REPORT)), *table_paths(folder, task).values()]


def _is_asr(folder: Path, task: str | None) -> bool:
    return task == ASR if task else ASR in read_json(folder / MANIFEST)


def refuse_foreign(paths: Iterable[Path]) -> None:
    """Guard a folder that turnprobe has not worked in before."""
    if taken := next((path for path in paths if path.exists()), None):
        raise UserError(f"{taken} exists, and would be written over. Use another folder, or pass --overwrite.")


def remove_results(folder: Path) -> None:
    """Remove the results, and no model or anything that a user keeps beside it."""
    figures = [folder / FIGURES / Path(name).name for name in read_json(folder / PARTS / DRAWN).get("figures", [])]
    for path in (*output_paths(folder), *figures):
        path.unlink(missing_ok=True)
    if (folder / PARTS / STUDY).is_file():
        shutil.rmtree(folder / PARTS)


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
