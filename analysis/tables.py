"""A study's result tables, and the look-ups that the report makes in them."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from turnprobe.analysis.wording import Wording

RAW_INPUT = "fbank"
ELAPSED = "elapsed"  # the clock by itself, where a table names an encoder

Tables = dict[str, pd.DataFrame]
Layer = tuple[str, str]  # its encoder and its name

_NUMBER_COLUMNS = {
    "value", "low", "high", "p", "p_adjusted", "r2", "window", "behind_best", "rank", "jaccard", "speakers_needed",
    "split", "c_alone", "c_joint", "c_added", "time", "label", "turn_end", "wave_low", "wave_high", "f0_hz", "level_db",
    "budget_ms", "latency_ms", "latency_low", "latency_high", "false_cutoffs", "length_ms", "seed", "wer",
    "parameters", "precision", "recall", "f1", "support", "before", "after",
}  # fmt: skip
# Text that already starts with apostrophes gets one more too, so that reading gives back exactly what was written.
_FORMULA_AHEAD = r"(?='*[=+@\t\r-])"


def read_table(path: Path) -> pd.DataFrame:
    """Read a result table. Names stay text, even 0001 and NA."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    for name in table:
        if name in _NUMBER_COLUMNS:
            table[name] = pd.to_numeric(table[name])
        elif name == "beyond_chance":
            table[name] = table[name] == "True"
        else:
            table[name] = table[name].str.replace(f"^'{_FORMULA_AHEAD}", "", regex=True)
    return table


def csv_text(table: pd.DataFrame) -> str:
    """Return CSV in which no text, and no heading, can run as a spreadsheet formula."""
    texts = table.select_dtypes(include=["str", "object"]).columns
    safe = table.assign(**{name: _escaped(table[name]) for name in texts})
    return safe.to_csv(index=False, header=list(_escaped(pd.Series(table.columns))), lineterminator="\n")


def _escaped(texts: pd.Series) -> pd.Series:
    return texts.astype("str").str.replace(f"^{_FORMULA_AHEAD}", "'", regex=True)


def where(table: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    for column, value in wanted.items():
        table = table[table[column] == value]
    return table


def layers_of(table: pd.DataFrame) -> list[Layer]:
    return list(dict.fromkeys(zip(table["encoder"], table["layer"], strict=True)))


def layer_name(encoder: str, layer: str) -> str:
    return encoder if encoder == RAW_INPUT else f"{encoder} layer {layer}"


@dataclass(frozen=True)
class Results:
    tables: dict[str, pd.DataFrame]
    manifest: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def target(self) -> Wording:
        return Wording(**self.manifest.get("probe", {}).get("target", {}))

    def rows(self, table: str, **wanted: object) -> pd.DataFrame:
        """Return the matching rows; none if that part has not been run."""
        return where(self.tables[table], **wanted) if table in self.tables else pd.DataFrame()

    def added_streams(self) -> list[str]:
        named = [self.tables[name]["added"] for name in ("curve", "features", "refit") if name in self.tables]
        return list(dict.fromkeys(added for column in named for added in column))

    def readings(self, added: str) -> list[str]:
        rows = self.rows("curve", added=added)
        return sorted(set(rows["reading"]), reverse=True) if len(rows) else []

    def main_rows(self, added: str, reading: str) -> pd.DataFrame:
        """Return the curve at the main collar, or if that was not run, at the first one that was."""
        rows = self.rows("curve", added=added, reading=reading)
        if rows.empty:
            return rows
        main = self.target.collar
        return where(rows, collar=main if main in set(rows["collar"]) else rows["collar"].iloc[0])

    def depth(self, encoder: str, layer: str) -> int:
        """Count an encoder's layers from 0. The raw input comes before them."""
        return -1 if encoder == RAW_INPUT else self.manifest["extract"]["streams"][encoder]["layers"].index(layer)

    def encoders(self) -> list[str]:
        return [name for name in self.manifest["extract"]["streams"] if name not in (RAW_INPUT, "prosody")]


def with_main_detector(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the logistic detector's rows, or the MLP's if only it was run."""
    return where(rows, detector=min(rows["detector"])) if len(rows) else rows
