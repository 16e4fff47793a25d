"""`comparisons.csv`: paired differences between encoders, twins and groups, and with and without what is given."""

from collections.abc import Iterator
from itertools import combinations

import pandas as pd

from turnprobe.analysis.differences import COLUMNS, differences
from turnprobe.analysis.tables import RAW_INPUT
from turnprobe.pipelines.run.store import Record, Store
from turnprobe.pipelines.study.curve import ALL_DRAWS, GROUP_DIFFERENCES, JUDGES_DRAWS, UNGIVEN
from turnprobe.pipelines.study.study import Study

Curve = dict[str, Record]  # by layer


def comparison_table(study: Study, store: Store) -> pd.DataFrame:
    rows = [*_between_encoders(study, store), *_with_and_without_given(study, store)]
    table = pd.DataFrame([{"by": "", "encoder": ""} | row for row in rows], columns=COLUMNS)
    groups = store.gather(GROUP_DIFFERENCES).get(GROUP_DIFFERENCES)
    if groups is None:
        return table
    groups = groups.assign(kind="groups", first_layer=groups["layer"], second_layer=groups["layer"])[COLUMNS]
    return pd.concat([table, groups], ignore_index=True) if rows else groups


def _between_encoders(study: Study, store: Store) -> Iterator[dict]:
    """Each encoder's layer is chosen by the select speakers, so the others judge. Twins also meet layer by layer."""
    curves: dict[tuple[str, ...], Curve] = {}
    for record in store.holding(JUDGES_DRAWS):
        names = [record.key.columns[name] for name in ("encoder", "added", "detector")]
        curves.setdefault((*names, record.key.details["reading"]), {})[record.key.columns["layer"]] = record
    chosen = {
        names: min(curve.values(), key=lambda record: store.table(record, "layer_draws")["select_bits"].iloc[0])
        for names, curve in curves.items()
    }
    specs = {name: stream.spec for name, stream in study.state.streams.items()}
    # A control comes second, so that a positive difference in AUC speaks for the model.
    in_order = sorted(curves, key=lambda names: (names[0] == RAW_INPUT, specs[names[0]].startswith("random:")))
    for first, second in combinations(in_order, 2):
        if first[0] == second[0] or first[1:3] != second[1:3] or not _are_same_frames(study, first[3], second[3]):
            continue
        yield from _rows(study, store, "encoders", chosen[first], chosen[second], JUDGES_DRAWS)
        if specs[second[0]] == f"random:{specs[first[0]]}":
            for layer in (layer for layer in curves[first] if layer in curves[second]):
                yield from _rows(study, store, "twin", curves[first][layer], curves[second][layer], ALL_DRAWS)


def _with_and_without_given(study: Study, store: Store) -> Iterator[dict]:
    records = store.holding(ALL_DRAWS)
    without = {_place(record): record for record in records if record.key.kind == UNGIVEN}
    for record in records:
        if record.key.kind != UNGIVEN and (other := without.get(_place(record))):
            encoder = record.key.columns["encoder"]
            names = {"first": f"{encoder} given {', '.join(study.settings.given)}", "encoder": encoder}
            yield from (row | names for row in _rows(study, store, "given", record, other, ALL_DRAWS))


def _place(record: Record) -> tuple[str, ...]:
    return *(value for _, value in sorted(record.key.columns.items())), record.key.details["reading"]


def _are_same_frames(study: Study, first: str, second: str) -> bool:
    """The audit's sample may hold all of a target that has few frames."""
    if first == second or study.design.target.rows is None:
        return first == second
    one, other = study.reading(first), study.reading(second)
    return one.name == other.name and len(one.rows) == len(other.rows)


def _rows(study: Study, store: Store, kind: str, first: Record, second: Record, draws: str) -> list[dict]:
    one, other = first.key.columns, second.key.columns
    names = {"kind": kind, "first": one["encoder"], "second": other["encoder"]}
    names |= {"first_layer": one["layer"], "second_layer": other["layer"]}
    names |= {name: one[name] for name in ("added", "reading", "detector")}
    return differences(store.table(first, draws), store.table(second, draws), names, study.settings.seed)
