"""The names of a run's files, and its JSON."""

import json
from pathlib import Path
from typing import Any

from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.errors import UserError
from turnprobe.extract.whole_files import replacing

MANIFEST = "manifest.json"
CARD = "corpus.md"
METADATA = "metadata.parquet"
PARTS = "parts"
DRAWN = "parts/drawn.json"  # what the report was made from
RESULTS = "results"
TARGETS = "targets"  # a results folder for each `--predict`
FIGURES = "figures"
PREDICTIONS = "predictions.parquet"
REPORT = "report.html"
DETECTOR = "detector.json"
TABLES = (
    "curve", "verdicts", "layers", "penalties", "baselines", "reconstruction", "features", "selection", "agreement",
    "refit", "similarity", "example", "audit", "endpointing", "operating_points", "pause_lengths",
    "groups", "comparisons",
)  # fmt: skip
MODELS, HYPOTHESES = "models", "hypotheses.parquet"
ASR_TABLES = (
    "wer", "conditions", "contrasts", "trainings", "rho", "prosody_encoder", "gates", "cca", "tags", "tag_contrasts",
    "tag_counts", "tag_times", "tag_summary",
)  # fmt: skip


def table_files(task: str) -> dict[str, str]:
    """Return where each of a task's tables goes in a results folder."""
    return {name: f"{RESULTS}/{name}.csv" for name in (ASR_TABLES if task == ASR else TABLES)}


def output_files(task: str) -> list[str]:
    """List what a task's results take up, other than parts, models and figures."""
    beside_tables = [HYPOTHESES] if task == ASR else [PREDICTIONS, DETECTOR]
    return [*beside_tables, REPORT, *table_files(task).values()]


def json_bytes(content: object) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


def write_json(path: Path, content: object) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(json_bytes(content))


def read_json(path: Path) -> dict[str, Any]:
    """A missing file is empty."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged. Delete it and run the command again.")
    return content


def read_note(path: Path) -> dict[str, Any]:
    """Read JSON that can be made again, so that a damaged file is empty too."""
    try:
        return read_json(path)
    except UserError:
        return {}
