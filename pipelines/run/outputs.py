"""Writing a folder's tables, and taking its results back."""

from collections.abc import Mapping

import pandas as pd

from turnprobe.analysis.tables import csv_text
from turnprobe.extract.cache.layout import TASKS
from turnprobe.pipelines.run.files import FIGURES, REPORT, output_files, table_files
from turnprobe.pipelines.run.manifest import update_manifest
from turnprobe.pipelines.run.ownership import OwnFiles


def write_tables(files: OwnFiles, task: str, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write these, and remove the tables that are not among them, of this task or another."""
    others = {file for other in TASKS for file in output_files(other)} - set(output_files(task))
    files.remove([*others, *(file for name, file in table_files(task).items() if name not in tables)])
    for name, file in table_files(task).items():
        if name in tables:
            files.write(file, csv_text(tables[name]).encode())


def figure_files(files: OwnFiles) -> list[str]:
    return [name for name in files.names() if name.startswith(f"{FIGURES}/")]


def withdraw_report(files: OwnFiles) -> None:
    files.remove([REPORT, *figure_files(files)])


def withdraw_results(files: OwnFiles, settings: Mapping[str, str]) -> None:
    """Remove all that was published. Models stay, and so does whatever a user keeps beside it."""
    files.remove([*figure_files(files), *(file for task in TASKS for file in output_files(task))])
    update_manifest(files.folder, probe=None, asr=None, made_from=None, last_settings=dict(settings) or None)
