"""The gain by depth."""

import numpy as np

from turnprobe.analysis.report.figures import style
from turnprobe.analysis.report.figures.style import Drawing
from turnprobe.analysis.tables import Results, layers_of, where, with_main_detector


def auc_by_depth(results: Results, added: str, reading: str) -> Drawing:
    target = results.target
    rows = where(with_main_detector(results.main_rows(added, reading)), metric=target.metric)
    layers = layers_of(rows)
    value, low, high = (
        {name: of_quantity[column].to_numpy() for name, of_quantity in rows.groupby("quantity")}
        for column in ("value", "low", "high")
    )
    places = np.arange(len(layers))
    figure = style.new_figure(5.2)
    top, bottom = figure.subplots(2, sharex=True)

    for shift, name, label, look in (
        (-0.12, "alone", "layer alone", {"color": style.INK, "marker": "o"}),
        (0.12, "joint", f"with {added}", {"color": style.GREEN, "marker": "D"}),
    ):
        top.vlines(places + shift, low[name], high[name], color=look["color"], lw=1)
        top.plot(places + shift, value[name], ls="", label=label, **look)
    top.set_ylabel(target.metric_name)
    top.grid(axis="y", alpha=0.25)

    timing, shortcut = value["gain_corrected"], value["gain_shifted"]
    bottom.bar(places, timing, 0.6, color=style.BLUE, label=f"{target.signal} (corrected gain)")
    base = np.where(timing * shortcut > 0, timing, 0)
    hatching = {"color": style.ORANGE, "hatch": "///", "edgecolor": "white", "lw": 0}
    bottom.bar(places, shortcut, 0.6, base, label="shortcut (survives the control)", **hatching)
    bottom.vlines(places, low["gain"], high["gain"], color=style.INK, lw=1)
    bottom.plot(places, value["gain"], "_", color=style.INK, ms=11, mew=1.5, label="whole gain")
    bottom.axhline(0, color=style.GREY, lw=0.8)
    bottom.set_ylabel(f"gain in {target.metric_name}")
    style.label_layers(bottom, layers)
    figure.legend(loc="outside upper center", ncols=5, columnspacing=1.2, handletextpad=0.4)
    return Drawing(
        "auc_by_depth",
        figure,
        f"Above is how well each layer {target.predicts} without and with {added}; below, that gain is split into the "
        f"part that the control takes away and the part that {target.shortcut} gives, with 95% intervals as lines.",
    )


def bits_by_depth(results: Results, added: str, reading: str) -> Drawing:
    rows = where(results.main_rows(added, reading), metric="bits")
    detectors, target = sorted(set(rows["detector"])), results.target
    figure = style.new_figure(5.8)
    grid = figure.subplots(2, len(detectors), sharex=True, sharey="row", squeeze=False)
    for (top, bottom), detector in zip(grid.T, detectors, strict=True):
        of_detector = where(rows, detector=detector)
        style.draw_by_depth(top, results, where(of_detector, quantity="gain"))
        style.draw_by_depth(top, results, where(of_detector, quantity="gain_shifted"), dashed=True)
        style.draw_by_depth(bottom, results, where(of_detector, quantity="gain_corrected"))
        top.set_title(f"{target.detector_name(detector)} detector")
        style.label_depths(bottom, results, rows)
        for axes in (top, bottom):
            axes.axhline(0, color=style.GREY, lw=0.8, zorder=0)
    grid[0, 0].set_ylabel(f"gain ({target.per_unit})")
    grid[1, 0].set_ylabel(f"corrected gain ({results.target.per_unit})")
    style.legend(figure, results, rows, solid=added, dashed=target.controlled)
    return Drawing(
        "curve",
        figure,
        f"Where the solid line lies above the dashed one, {added} brings {target.signal} that the layer lacks; the "
        "lower row is that difference, and bands are 95% intervals over speakers.",
    )


def gain_by_group(results: Results) -> Drawing | None:
    rows = with_main_detector(results.rows("groups", metric="bits", quantity="gain_corrected"))
    if rows.empty:
        return None
    rows = where(rows, added=rows["added"].iloc[0])
    rows = where(rows, reading=(reading := rows["reading"].max()))
    groups = list(rows.groupby(["by", "group"]))
    columns = min(len(groups), 3)
    lines = -(-len(groups) // columns)
    figure = style.new_figure(0.6 + 2.6 * lines)
    for number, ((by, group), of_group) in enumerate(groups, start=1):
        axes = figure.add_subplot(lines, columns, number, sharey=figure.axes[0] if number > 1 else None)
        style.draw_by_depth(axes, results, of_group)
        style.label_depths(axes, results, rows)
        axes.axhline(0, color=style.GREY, lw=0.8, zorder=0)
        axes.set_title(f"{by}: {group} ({of_group['speakers'].iloc[0]} speakers)")
    figure.supylabel(f"corrected gain ({results.target.per_unit})", fontsize="medium")
    style.legend(figure, results, rows)
    caption = f"Each panel is the {reading} curve of one group; where their bands part, the groups differ."
    return Drawing("groups", figure, caption)
