"""Paired differences: two sets of detectors, scored on the same draws of the same speakers."""

from collections.abc import Iterable, Mapping

import pandas as pd

from turnprobe.analysis.bootstrap import interval
from turnprobe.analysis.gains import Scores, with_refit_noise

COLUMNS = [
    "kind", "first", "second", "by", "encoder", "first_layer", "second_layer", "added", "reading", "detector",
    "metric", "quantity", "value", "low", "high",
]  # fmt: skip

_TAIL, _REFIT = "tail", "refit_variance"
_QUANTITIES = ("alone", "joint", "gain", "gain_corrected")


def draws_table(scores: Iterable[Scores], refit_variance: float, tail: float) -> pd.DataFrame:
    """Return a column of draws for each metric and quantity. `refit_variance` is that of the corrected bits."""
    by_metric = {one.metric: one.quantities() for one in scores}
    columns = {
        f"{metric} {name}": draws[name] for metric, draws in by_metric.items() for name in _QUANTITIES if name in draws
    }
    return pd.DataFrame(columns | {_TAIL: tail, _REFIT: refit_variance})


def differences(first: pd.DataFrame, second: pd.DataFrame, names: Mapping[str, str], seed: int) -> list[dict]:
    """Return rows of the first less the second, from two of those tables."""
    tail, rows = min(first[_TAIL].iloc[0], second[_TAIL].iloc[0]), []
    for column in first.columns.drop([_TAIL, _REFIT]):
        (metric, quantity), draws = column.split(), first[column].to_numpy() - second[column].to_numpy()
        if quantity == "gain_corrected":
            draws = with_refit_noise(draws, first[_REFIT].iloc[0] + second[_REFIT].iloc[0], seed)
        rows.append({**names, "metric": metric, "quantity": quantity} | interval(draws, tail))
    return rows
