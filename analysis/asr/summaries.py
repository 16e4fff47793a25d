"""What the ASR experiments found, as sentences and short tables for the terminal and the report."""

from typing import Any

import pandas as pd

from turnprobe.analysis.report.answer import Point
from turnprobe.analysis.report.summaries import Summary, with_interval
from turnprobe.analysis.tables import Results, where

_LEVEL = 0.05
_PAPER_AGREEMENT = {"log_f0": 0.889, "voicing": 0.890, "delta_log_f0": 0.703, "log_energy": 0.998, "tilt": 0.998}
_MEASURES = {"mean_f1": "mean F1", "rare_f1": "F1 of rare tags", "tagged_decoys": "untagged splices that drew a tag"}


def answer(results: Results, experiment: str) -> list[Point]:
    kind = experiment.partition("_")[0]
    contrasts = {row["contrast"]: row for _, row in results.rows("contrasts", experiment=experiment).iterrows()}
    if kind == "film":
        return _film_answer(contrasts, results.manifest["asr"][experiment]["added"])
    if kind == "delta":
        questions = {
            "reference": "Against the reference alone",
            "concat_null": "Against as many parameters with another utterance's Δ",
            "concat_tuned": "Against the tuned states in Δ's place",
            "tuned": "Against the tuned model alone",
        }
        return [_effect(f"{lead}, Δ", contrasts[f"concat - {name}"]) for name, lead in questions.items()]
    return _tag_answer(results, experiment)


def tables(results: Results, experiment: str) -> list[Summary]:
    made = (_conditions, _contrasts, _agreement, _gates, _tag_scores, _tag_contrasts)
    return [summary for make in made if (summary := make(results, experiment))]


def _is_settled(row: Any) -> bool:
    return row["p_adjusted"] < _LEVEL


def _p(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def _effect(subject: str, row: Any) -> Point:
    verb = (
        "makes no clear difference to WER"
        if not _is_settled(row)
        else "lowers WER"
        if row["value"] < 0
        else "raises WER"
    )
    return Point(
        f"{subject} {verb}.", f"{row['contrast']}: {with_interval(row, 2)} points, adjusted p {_p(row['p_adjusted'])}."
    )


def _film_answer(contrasts: dict[str, Any], added: str) -> list[Point]:
    # Zeros are outside what the model has met, so their harm shows nothing.
    changes = [contrasts[f"{name} - learned"] for name in ("substitute", "time_shuffle")]
    depends = any(_is_settled(row) and row["value"] > 0 for row in changes)
    dependence = Point(
        f"The trained model {'depends' if depends else 'is not shown to depend'} on {added}.",
        "Another utterance's costs {} points, and shuffling it in time {}. Dependence is not benefit.".format(
            *(with_interval(row, 2) for row in changes)
        ),
    )
    return [
        _effect("The mechanism, fed zeros,", contrasts["null_control - baseline"]),
        _effect(f"The information in {added}", contrasts["learned - null_control"]),
        dependence,
    ]


def _tag_answer(results: Results, experiment: str) -> list[Point]:
    if (summary := results.rows("tag_summary", experiment=experiment)).empty:
        return []
    main = summary["condition"].iloc[0]
    words = results.rows("conditions", experiment=experiment, condition=main).iloc[0]
    scores = [
        f"{_MEASURES[row['measure']]} {with_interval(row, 2, '')}"
        for _, row in where(summary, condition=main).iterrows()
    ]
    points = [Point(f"{main}: WER without tags {with_interval(words, 1, '')}.", f"Its tags: {'; '.join(scores)}.")]
    if len(contrasts := results.rows("tag_contrasts", experiment=experiment)):
        settled = contrasts[contrasts["p_adjusted"] < _LEVEL]
        told = [
            f"{row['contrast']} {with_interval(row, 2)} in {_MEASURES[row['family']]}" for _, row in settled.iterrows()
        ]
        lead = "These differences in F1 are clear." if told else "No technique is shown to change F1."
        points.append(Point(lead, "; ".join(told) + "." if told else "Every adjusted p is 0.05 or more."))
    return points


def _conditions(results: Results, experiment: str) -> Summary:
    rows = []
    for _, condition_row in results.rows("conditions", experiment=experiment).iterrows():
        same = {"experiment": experiment, "condition": condition_row["condition"]}
        by_seed = " ".join(f"{value:.2f}" for value in results.rows("wer", **same)["wer"])
        parameters = "".join(f"{count:,}" for count in results.rows("trainings", **same).get("parameters", [])[:1])
        rows.append((condition_row["condition"], with_interval(condition_row, 2, ""), by_seed, parameters))
    caption = f"{experiment}: WER on the test speakers, in percent, with 95% intervals."
    if results.manifest["asr"][experiment]["seeds"] == 1:
        caption += " With one seed, they cover the test set only."
    return Summary(caption, pd.DataFrame(rows, columns=["condition", "WER", "by seed", "parameters"]))


def _contrast_table(rows: pd.DataFrame, caption: str, digits: int) -> Summary | None:
    cells = [
        (
            contrast["family"],
            contrast["contrast"],
            with_interval(contrast, digits),
            _p(contrast["p"]),
            _p(contrast["p_adjusted"]),
        )
        for _, contrast in rows.iterrows()
    ]
    table = pd.DataFrame(cells, columns=["family", "contrast", "difference", "p", "adjusted p"])
    return Summary(f"{caption} Holm's correction runs over each family.", table) if cells else None


def _contrasts(results: Results, experiment: str) -> Summary | None:
    caption = "Paired differences in WER points. Below 0, the first is better."
    return _contrast_table(results.rows("contrasts", experiment=experiment), caption, 2)


def _tag_contrasts(results: Results, experiment: str) -> Summary | None:
    caption = "Paired differences in F1. Above 0, the first is better."
    return _contrast_table(results.rows("tag_contrasts", experiment=experiment), caption, 3)


def _agreement(results: Results, experiment: str) -> Summary | None:
    if (rows := results.rows("prosody_encoder", experiment=experiment)).empty:
        return None
    table = {"target": rows["target"], "here": rows["value"], "paper": rows["target"].map(_PAPER_AGREEMENT)}
    caption = "The prosody encoder against its targets on the test speakers: correlations, and F1 for voicing."
    return Summary(caption, pd.DataFrame(table).map(lambda cell: cell if isinstance(cell, str) else f"{cell:.3f}"))


def _gates(results: Results, experiment: str) -> Summary | None:
    if (rows := results.rows("gates", experiment=experiment)).empty:
        return None
    cells = [
        (name, f"{1 - values.mean():.3f}", f"{values.mean():.3f}", " ".join(f"{value:.3f}" for value in values))
        for name, values in rows.groupby("condition", sort=False)["value"]
    ]
    return Summary("Mean weights over test frames.", pd.DataFrame(cells, columns=["condition", "E", "Δ", "Δ by seed"]))


def _tag_scores(results: Results, experiment: str) -> Summary | None:
    if (rows := results.rows("tags", experiment=experiment)).empty:
        return None
    table = []
    for condition, of_condition in rows.groupby("condition", sort=False):
        cells = {
            f"{row.tag} ({row.support})": f"{row.f1:.2f}" if row.support else "-" for row in of_condition.itertuples()
        }
        for _, row in results.rows("tag_summary", experiment=experiment, condition=condition).iterrows():
            cells[_MEASURES[row["measure"]]] = with_interval(row, 2, "")
        table.append({"condition": condition} | cells)
    return Summary("Sentence-level F1 by tag, with each tag's test utterances in brackets.", pd.DataFrame(table))
