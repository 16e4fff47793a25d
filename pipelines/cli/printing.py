"""Results on stdout."""

from pathlib import Path

import pandas as pd

from turnprobe.analysis.report.summaries import (
    Summary,
    comparison_summaries,
    curve_summary,
    endpoint_summary,
    group_summaries,
)
from turnprobe.analysis.tables import Results, csv_text, read_table
from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.cache.reading import Cache
from turnprobe.pipelines.console import size_text
from turnprobe.pipelines.options import as_path
from turnprobe.pipelines.run.audit import Audit
from turnprobe.pipelines.run.files import MANIFEST, REPORT, TARGETS, read_json, table_files


def print_csv(table: pd.DataFrame) -> None:
    print(csv_text(table), end="", flush=True)


def print_curve(folder: Path, tables: dict[str, pd.DataFrame]) -> None:
    if "curve" not in tables:
        return
    results = Results(tables, read_json(as_path(folder) / MANIFEST))
    for added in results.added_streams():
        for reading in results.readings(added):
            summary = curve_summary(results, added, reading)
            _print_summary(summary)
    for summary in (*group_summaries(results), *comparison_summaries(results, ["encoders", "given"])):
        _print_summary(summary)


def _print_summary(summary: Summary) -> None:
    print(f"\n{summary.caption}\n{summary.rows.to_string(index=False)}\n", flush=True)


def print_lookahead(table: pd.DataFrame) -> None:
    for encoder, layers in table.groupby("encoder", sort=False):
        reaches = layers["value"].map(lambda value: f"{value:.0f}")
        by_layer = ", ".join(f"{layer}: {reach}" for layer, reach in zip(layers["layer"], reaches, strict=True))
        print(f"Look-ahead of {encoder}, in ms: {reaches.iloc[0] if reaches.nunique() == 1 else by_layer}")


def print_endpointing(tables: dict[str, pd.DataFrame]) -> None:
    if summary := endpoint_summary(Results(tables)):
        _print_summary(summary)


def print_experiments(folder: Path, *experiments: str) -> None:
    from turnprobe.analysis.asr import summaries as asr_summaries

    paths = {name: as_path(folder) / file for name, file in table_files(ASR).items()}
    tables = {name: read_table(path) for name, path in paths.items() if path.is_file()}
    results = Results(tables, read_json(as_path(folder) / MANIFEST))
    for experiment in experiments:
        for summary in asr_summaries.tables(results, experiment):
            print(f"\n{summary.caption}\n{summary.rows.to_string(index=False)}")
        print("", *(f"{point.lead} {point.detail}" for point in asr_summaries.answer(results, experiment)), sep="\n")
    if results.manifest["extract"]["cut_settings"].get("events"):
        print("These figures are from spliced data.")
    print_report_path(folder)


def print_report_path(folder: Path) -> None:
    print(f"Report: {as_path(folder) / REPORT}")


def print_info(run: Path, layers: pd.DataFrame) -> None:
    cache = Cache.open(as_path(run))
    cuts = cache.cuts
    minutes = (cuts["end"] - cuts["start"]).sum() / 60
    print(f"{run}: {len(cuts):,} cuts by {cuts['speaker'].nunique():,} speakers, {minutes:,.1f} minutes.\n")
    if len(layers):
        sizes = layers["bytes"].fillna(0).map(size_text)
        print(layers.assign(bytes=sizes).rename(columns={"bytes": "size"}).to_string(index=False))
    results = [name for name, file in table_files(cache.task).items() if (cache.run / file).is_file()]
    audited = ", ".join(audit.record["streams"]) if (audit := Audit.open(cache)) else ""
    print(f"\nCache: {size_text(layers['bytes'].sum())}. Audited: {audited or 'nothing'}.")
    print(f"Results: {', '.join(results) or 'none yet'}.")
    if targets := sorted(path.parent.name for path in cache.run.glob(f"{TARGETS}/*/{REPORT}")):
        print(f"In {TARGETS}/: {', '.join(targets)}.")
