"""Short tables for people, in the terminal and the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from turnprobe.analysis.tables import ELAPSED, Results, layer_name, layers_of, where, with_main_detector
from turnprobe.analysis.wording import Wording

_BASELINE_METRICS = {
    "auc": "AUC",
    "r2": "R²",
    "bits": "bits",
    "false_alarms": "false alarms",
    "pause_false_alarms": "pauses that fire",
}
_COMPARED = {
    "encoders": "The first encoder less the second, each at its best layer, on the speakers who did not choose it",
    "twin": "A model less its random twin",
    "given": "With the given streams less without them",
    "groups": "The first group less the second",
}


@dataclass(frozen=True)
class Summary:
    caption: str
    rows: pd.DataFrame


def with_interval(row: Any, digits: int = 4, sign: str = "+") -> str:
    return "{} [{}, {}]".format(*(f"{row[name]:{sign}z.{digits}f}" for name in ("value", "low", "high")))


def curve_summary(results: Results, added: str, reading: str) -> Summary:
    curve = with_main_detector(results.main_rows(added, reading))
    detector, target = curve["detector"].iloc[0], results.target
    rows = []
    for encoder, layer in layers_of(curve):
        row = {"encoder": encoder, "layer": layer} | _gain_cells(where(curve, encoder=encoder, layer=layer), target)
        for verdict in results.rows(
            "verdicts", encoder=encoder, layer=layer, added=added, reading=reading
        ).itertuples():
            row["verdict"] = verdict.verdict + ("" if verdict.detector == detector else " (MLP)")
        rows.append(row)
    towards, collar = f" to {target.task}", ""
    if target.is_turn_end:
        towards, collar = "", f", collar {curve['collar'].iloc[0]}"
    caption = (
        f"What {added} adds{towards}, in {target.per_unit} with 95% intervals "
        f"({reading}, {target.detector_name(detector)} detector{collar})."
    )
    return Summary(caption, pd.DataFrame(rows).fillna(""))


def false_alarm_summary(results: Results, added: str, reading: str) -> Summary | None:
    curve = where(with_main_detector(results.main_rows(added, reading)), metric="false_alarms")
    if curve.empty:
        return None
    rows = []
    for encoder, layer in layers_of(curve):
        by_quantity = where(curve, encoder=encoder, layer=layer).set_index("quantity")
        rows.append(
            {"input": layer_name(encoder, layer)}
            | {quantity: f"{by_quantity.at[quantity, 'value']:.3f}" for quantity in ("alone", "joint")}
            | {
                "drop": with_interval(by_quantity.loc["gain"], 3),
                "corrected drop": with_interval(by_quantity.loc["gain_corrected"], 3),
            }
        )
    (negative, positive), units = results.target.classes, f"{results.target.unit}s"
    caption = f"False alarms: the share of “{negative}” {units} that fire when 90% of “{positive}” {units} do."
    return Summary(caption, pd.DataFrame(rows))


def collar_summary(results: Results, added: str, reading: str) -> Summary | None:
    curve = with_main_detector(
        results.rows("curve", added=added, reading=reading, metric="bits", quantity="gain_corrected")
    )
    collars = sorted(set(curve["collar"]), key=lambda collar: collar.zfill(3))
    if len(collars) < 2:
        return None
    rows = [
        {"input": layer_name(encoder, layer)}
        | {
            f"collar {row['collar']}": with_interval(row, 3)
            for _, row in where(curve, encoder=encoder, layer=layer).iterrows()
        }
        for encoder, layer in layers_of(curve)
    ]
    table = pd.DataFrame(rows, columns=["input", *(f"collar {collar}" for collar in collars)]).fillna("")
    return Summary("Corrected gain in bits under other labels. A sound finding keeps its shape across them.", table)


def baseline_summary(results: Results) -> Summary | None:
    baselines = results.rows("baselines")
    if baselines.empty:
        return None
    rows = [
        {"baseline": baseline, "detector": results.target.detector_name(detector)}
        | {_BASELINE_METRICS[row["metric"]]: with_interval(row, 3, "") for _, row in of_baseline.iterrows()}
        for (baseline, detector), of_baseline in baselines.groupby(["baseline", "detector"], sort=False)
    ]
    caption = "Detectors with no encoder."
    if results.target.gives_clock:
        caption += " vad has only a speech flag and the length of the silence;"
        caption += " elapsed knows only the time since the cut began."
    if results.target.is_turn_end:
        caption += " Pauses are those of 200 ms or more inside a turn."
    return Summary(caption, pd.DataFrame(rows).fillna(""))


def control_summary(results: Results) -> Summary | None:
    table = results.rows("reconstruction")
    if table.empty:
        return None
    rows = []
    for (encoder, layer, window), of_window in table.groupby(["encoder", "layer", "window"], sort=False):
        scores = of_window.set_index(["regressor", "feature"])["r2"]
        rows.append(
            {
                "input": layer_name(encoder, layer),
                "frames read": f"{window:.0f}",
                "median, ridge": f"{scores['ridge', 'median']:.2f}",
                "median, MLP": f"{scores['mlp', 'median']:.2f}",
                "broadband energy, ridge": f"{scores.get(('ridge', 'broadband_energy'), float('nan')):.2f}",
            }
        )
    caption = (
        "R² with its controls. A working probe recovers broadband energy, and if 11 frames give no more than 5, "
        "the features have not merely spread out in time."
    )
    return Summary(caption, pd.DataFrame(rows))


def selection_summaries(results: Results, added: str) -> Iterator[Summary]:
    refits = results.rows("refit", added=added, metric="bits")
    for encoder, layer in layers_of(refits) if len(refits) else ():
        place = {"added": added, "encoder": encoder, "layer": layer}
        rows = []
        for selector, of_selector in where(refits, **place).groupby("selector", sort=False):
            gains = of_selector.set_index("quantity")
            chosen = results.rows("selection", **place, selector=selector)["feature"]
            rows.append(
                {
                    "selector": selector.replace("_", " "),
                    "features": ", ".join(chosen) or "all of them",
                    "gain": with_interval(gains.loc["gain"]),
                    "corrected gain": with_interval(gains.loc["gain_corrected"]),
                }
            )
        caption = (
            f"Each selector's choice for {layer_name(encoder, layer)}, refitted and scored in bits on speakers that "
            f"selection never saw. Two selectors share {results.rows('agreement', **place)['jaccard'].mean():.0%} of "
            "the features that either chose, on average."
        )
        yield Summary(caption, pd.DataFrame(rows))


def readings_summary(results: Results, added: str) -> Summary | None:
    """Put the streaming reading beside the offline one."""
    if len(results.readings(added)) < 2:
        return None
    target = results.target
    columns = {
        f"{target.metric_name} alone": target.metric_name,
        "corrected gain": "corrected gain",
        "verdict": "verdict",
    }
    streaming, offline = (
        curve_summary(results, added, reading)
        .rows.set_index(["encoder", "layer"])
        .filter(columns)
        .rename(columns=columns)
        for reading in ("streaming", "offline")
    )
    table = streaming.add_prefix("streaming ").reindex(offline.index).join(offline.add_prefix("offline ")).fillna("")
    names = [layer_name(*layer) for layer in table.index]
    caption = f"The layer alone, and what {added} adds to it in {target.per_unit}, with 95% intervals."
    return Summary(caption, pd.concat([pd.DataFrame({"input": names}), table.reset_index(drop=True)], axis=1))


def audit_summary(results: Results) -> Summary | None:
    audit = results.rows("audit")
    if audit.empty:
        return None
    audit = audit[audit["check"] != "sample_gain"]
    titles = {"causal_auc": "streaming AUC", "sample_auc": "offline AUC, same frames", "placebo_auc": "placebo AUC"}
    rows = []
    for encoder, layer in layers_of(audit):
        row = {"input": encoder if encoder == ELAPSED else layer_name(encoder, layer)}
        for _, finding in where(audit, encoder=encoder, layer=layer).iterrows():
            if finding["check"] in titles:
                row[titles[finding["check"]]] = with_interval(finding, 3, "")
            else:
                row["look-ahead"] = (
                    "the whole cut" if finding["value"] == float("inf") else f"{finding['value']:.0f} ms"
                )
        rows.append(row)
    table = pd.DataFrame(rows, columns=["input", "look-ahead", *titles.values()], dtype=str).fillna("")
    return Summary("How far each layer reads ahead, and what that is worth to it.", table.loc[:, (table != "").any()])


def endpoint_summary(results: Results) -> Summary | None:
    points, lengths = results.rows("operating_points"), results.rows("pause_lengths")
    if lengths.empty:
        return None
    inner = int((lengths["length_ms"] < float("inf")).sum())
    caption = f"Endpointing on {len(lengths) - inner:,} turns with {inner:,} mid-turn pauses, with 95% intervals."
    rows = []
    for system in dict.fromkeys(results.rows("endpointing")["system"]):
        row = {"system": system}
        for point in where(points, system=system).itertuples():
            if point.at.endswith("%"):
                row[f"latency at {point.at}"] = (
                    f"{point.latency_ms:.0f} ms [{point.latency_low:.0f}, {point.latency_high:.0f}]"
                )
            else:
                row[f"cut-offs at {point.at}"] = (
                    f"{point.false_cutoffs:.1%} [{100 * point.low:.0f}, {100 * point.high:.0f}]"
                )
        rows.append(row)
    table = pd.DataFrame(rows).fillna("")
    if table.shape[1] < 5 or (table == "").any(axis=None):
        caption += " Points that the tails or the number of pauses cannot support are left out."
    return Summary(caption, table)


def group_summaries(results: Results) -> Iterator[Summary]:
    groups = with_main_detector(results.rows("groups"))
    for (by, added, reading), table in groups.groupby(["by", "added", "reading"], sort=False) if len(groups) else ():
        rows = []
        for (group, encoder, layer), of_group in table.groupby(["group", "encoder", "layer"], sort=False):
            names = {"group": group, "speakers": str(of_group["speakers"].iloc[0]), "input": layer_name(encoder, layer)}
            rows.append(names | _gain_cells(of_group, results.target))
        caption = (
            f"What {added} adds in bits, by {by} ({reading}). The detectors are those fitted on all groups. "
            "A group, or a class in it, of under 3 reported speakers is left out."
        )
        yield Summary(caption, pd.DataFrame(rows).sort_values("group", kind="stable"))


def comparison_summaries(results: Results, kinds: Sequence[str] = tuple(_COMPARED)) -> Iterator[Summary]:
    target = results.target
    cells = {
        f"{target.metric_name} alone": (target.metric, "alone"),
        "gain": ("bits", "gain"),
        "corrected gain": ("bits", "gain_corrected"),
    }
    for kind in kinds:
        table = with_main_detector(results.rows("comparisons", kind=kind))
        for (added, reading), of_reading in table.groupby(["added", "reading"], sort=False) if len(table) else ():
            rows = []
            sides = ["first", "second", "by", "encoder", "first_layer", "second_layer"]
            for (first, second, by, encoder, one, other), pair in of_reading.groupby(sides, sort=False):
                names = {"first": layer_name(first, one), "second": layer_name(second, other)}
                if encoder:
                    names = {"input": layer_name(encoder, one)}
                    names |= {"first": f"{by}: {first}", "second": second} if by else {}
                values = pair.set_index(["metric", "quantity"])
                rows.append(names | {name: with_interval(values.loc[place]) for name, place in cells.items()})
            caption = f"{_COMPARED[kind]}, paired, with 95% intervals ({reading}). Gains are {added}'s, in bits."
            yield Summary(caption, pd.DataFrame(rows))


def _gain_cells(rows: pd.DataFrame, target: Wording) -> dict[str, str]:
    values = rows.set_index(["metric", "quantity"])
    return {
        f"{target.metric_name} alone": f"{values.at[(target.metric, 'alone'), 'value']:.4f}",
        "gain": with_interval(values.loc[("bits", "gain")]),
        "corrected gain": with_interval(values.loc[("bits", "gain_corrected")]),
    }
