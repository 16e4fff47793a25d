"""What is left when the future is taken away: the audit, and the endpointer's trade-off."""

from typing import Any

from matplotlib.lines import Line2D

from turnprobe.analysis.report.figures import style
from turnprobe.analysis.report.figures.style import Drawing
from turnprobe.analysis.tables import ELAPSED, Results, where, with_main_detector


def audit_by_depth(results: Results) -> Drawing | None:
    rows = results.rows("audit")
    if rows.empty or not (rows["check"].str.endswith("auc")).any():
        return None
    clock, rows = where(rows, encoder=ELAPSED), rows[rows["encoder"] != ELAPSED]
    figure = style.new_figure(3.7)
    titles = ["real turn ends", "placebo: a fake boundary in mid-speech"]
    titles = titles if results.target.is_turn_end else [results.target.subject]
    panels = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    real, fake = panels[[0, -1]]
    for axes, check, dashed in ((real, "causal_auc", False), (real, "sample_auc", True), (fake, "placebo_auc", True)):
        style.draw_by_depth(axes, results, where(rows, check=check), dashed=dashed)
        for yardstick in where(clock, check=check)["value"]:
            axes.axhline(yardstick, color=style.INK, ls=":", lw=1)
            axes.annotate(
                "elapsed time alone",
                (1, yardstick),
                xycoords=("axes fraction", "data"),
                ha="right",
                va="top",
                fontsize=8,
            )
    for axes, title in zip(panels, titles, strict=True):
        style.label_depths(axes, results, rows)
        axes.set_title(title)
        axes.grid(axis="y", alpha=0.25)
    real.set_ylabel("AUC of the layer alone")
    style.legend(figure, results, rows, solid="streaming", dashed="offline")
    if not results.target.is_turn_end:
        return Drawing("audit", figure, "The gap between the lines is what the layer owes to reading ahead.")
    return Drawing(
        "audit",
        figure,
        "On the left, the gap between the lines is what the layer owes to reading ahead; on the right there is no turn "
        "end to hear, so an AUC well above fbank's and the dotted line comes from seeing where the audio stops.",
    )


def readings_side_by_side(results: Results, added: str) -> Drawing | None:
    readings = results.readings(added)
    if len(readings) < 2:
        return None
    figure = style.new_figure(3.5)
    streaming, offline = (
        where(with_main_detector(results.main_rows(added, reading)), metric="bits", quantity="gain_corrected")
        for reading in readings
    )
    same_frames = results.rows("audit", check="sample_gain") if added == "prosody" else offline[:0]
    rivals = {"against the offline reading of all frames": offline}
    if len(same_frames):
        rivals["against the offline reading of the same few frames"] = same_frames
    panels = figure.subplots(1, len(rivals), sharey=True, squeeze=False)[0]
    for axes, (title, rows) in zip(panels, rivals.items(), strict=True):
        style.draw_by_depth(axes, results, streaming)
        style.draw_by_depth(axes, results, rows, dashed=True)
        style.label_depths(axes, results, offline)
        axes.axhline(0, color=style.GREY, lw=0.8, zorder=0)
        axes.set_title(title)
    panels[0].set_ylabel(f"corrected gain ({results.target.per_unit})")
    style.legend(figure, results, offline, solid="streaming", dashed="offline")
    return Drawing(
        "readings",
        figure,
        f"Where the solid line lies above the dashed one, {added} is worth more once the future is hidden"
        + (", and the right panel shows how much of that holds at equal sample size." if len(same_frames) else "."),
    )


def endpoint_tradeoff(results: Results) -> Drawing | None:
    rows = results.rows("endpointing")
    if rows.empty:
        return None
    streams = [name for name in dict.fromkeys(rows["system"]) if f"{name}+prosody" in set(rows["system"])]
    streams = [name for name in streams if name != "fbank"] or streams or [""]
    columns = min(len(streams), 2)
    figure = style.new_figure(3.9 * -(-len(streams) // columns))
    looks: dict[str, dict[str, Any]] = {
        "silence": {"color": style.INK, "ls": ":", "marker": ""},
        "prosody": {"color": style.GREEN, "ls": "-.", "marker": "^"},
        "best layer": {"color": style.BLUE, "ls": "--", "marker": "o", "mfc": "white"},
        "best layer with prosody": {"color": style.VERMILION, "ls": "-", "marker": "s"},
    }
    for number, stream in enumerate(streams, start=1):
        axes = figure.add_subplot(-(-len(streams) // columns), columns, number)
        for system, look in zip(("silence", "prosody", stream, f"{stream}+prosody"), looks.values(), strict=True):
            tradeoff = where(rows, system=system).sort_values("latency_ms")
            axes.plot(tradeoff["latency_ms"], 100 * tradeoff["false_cutoffs"], ms=3.5, **look)
            axes.fill_between(
                tradeoff["latency_ms"],
                100 * tradeoff["low"],
                100 * tradeoff["high"],
                color=look["color"],
                alpha=0.12,
                lw=0,
            )
        axes.set(
            title=stream, xlabel="mean latency (ms)", ylabel="false cut-offs (% of mid-turn pauses)", ylim=(0, 101)
        )
        axes.grid(alpha=0.25)
    figure.legend(
        handles=[Line2D([], [], label=n, **look) for n, look in looks.items()], loc="outside upper center", ncols=4
    )
    return Drawing(
        "endpointing",
        figure,
        "Lower and further left is better: the system answers sooner after a turn, and interrupts fewer pauses.",
    )
