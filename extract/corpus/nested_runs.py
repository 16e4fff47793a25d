"""A run, or a folder of its results, may lie inside its corpus. Its tables, JSON and audio are no part of that."""

from pathlib import Path

from turnprobe.extract.cache.layout import CACHE_FOLDER, CUTS_FILE, PAUSES_FILE, SEGMENTS_FILE, WORDS_FILE

_WRITTEN_ENTRIES = frozenset({
    CACHE_FOLDER, "audit", "parts", "results", "models", "spliced",
    "manifest.json", "detector.json", "written.json", "metadata.parquet",
    CUTS_FILE, PAUSES_FILE, SEGMENTS_FILE, WORDS_FILE, "predictions.parquet", "hypotheses.parquet", "events.parquet",
})  # fmt: skip


def files_outside_runs(folder: Path) -> list[Path]:
    """List files at any depth, without hidden ones and what turnprobe wrote. A user's files in a run are listed."""
    entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    if _is_run_or_results(folder, {path.name for path in entries}):
        entries = [path for path in entries if path.name not in _WRITTEN_ENTRIES]
    files = []
    for path in entries:
        files += files_outside_runs(path) if path.is_dir() else [path]
    return files


def _is_run_or_results(folder: Path, names: set[str]) -> bool:
    """Without a cache it takes two signs, as a corpus may well have a `results` folder or a `manifest.json`."""
    if CACHE_FOLDER in names:
        return True
    if any(folder.glob("parts/study.json")) or any(folder.glob("parts/*/key.json")):
        return True
    if "written.json" in names:
        return not names.isdisjoint({"parts", "results", "manifest.json"})
    return {"report.html", "results", "manifest.json"} <= names
