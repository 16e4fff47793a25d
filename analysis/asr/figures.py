"""The figures of the ASR experiments."""

import numpy as np

from turnprobe.analysis.report.figures import style
from turnprobe.analysis.report.figures.style import Drawing
from turnprobe.analysis.tables import Results, where

_CCA_PAIRS = {"tuned_with_pretrained": "tuned with pre-trained", "delta_with_tuned": "Δ with tuned"}


def contrast_intervals(results: Results, experiment: str) -> Drawing | None:
    if (rows := results.rows("contrasts", experiment=experiment)).empty:
        return None
    # The harm of zeros can be a hundred times the rest, and would flatten them.
    rows = rows[rows["contrast"] != "zero - learned"]
    figure = style.new_figure(0.9 + 0.24 * len(rows), width=7.5)
    axes, families = figure.subplots(), list(rows["family"].unique())
    for place, row in enumerate(rows.itertuples()):
        look = style.numbered_look(families.index(row.family))
        axes.hlines(place, row.low, row.high, color=look["color"])
        axes.plot(row.value, place, **look, markerfacecolor=look["color"] if row.p_adjusted < 0.05 else "white")
    axes.axvline(0, color=style.GREY, lw=0.8, zorder=0)
    axes.set(yticks=range(len(rows)), yticklabels=rows["contrast"], ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("difference in WER, points")
    how = "Left of the line, the first condition is better. A filled mark is significant after Holm's correction."
    return Drawing("contrasts", figure, how)


def rho_by_layer(results: Results, experiment: str) -> Drawing | None:
    if (rows := results.rows("rho", experiment=experiment)).empty:
        return None
    figure = style.new_figure(3.0, width=7.5)
    axes, layers = figure.subplots(), list(rows["layer"].unique())
    for number, (condition, of_condition) in enumerate(rows.groupby("condition", sort=False)):
        by_layer, look = of_condition.groupby("layer", sort=False)["value"], style.numbered_look(number)
        axes.plot(layers, by_layer.mean(), label=condition, **look)
        axes.fill_between(layers, by_layer.min(), by_layer.max(), color=look["color"], alpha=0.15, lw=0)
    axes.set(xlabel="layer", ylabel="\N{GREEK SMALL LETTER RHO} = ‖out − h‖ / ‖h‖", ylim=(0, None))
    axes.legend()
    return Drawing("rho", figure, "How much each module changes its layer. The band spans the seeds.")


def cca_by_layer(results: Results, experiment: str) -> Drawing | None:
    if (rows := results.rows("cca", experiment=experiment)).empty:
        return None
    figure, layers = style.new_figure(3.0), list(rows["layer"].unique())
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (pair, title) in zip(panels, _CCA_PAIRS.items(), strict=True):
        for number, (measure, name) in enumerate({"pwcca": "PWCCA", "mean_cca": "mean CCA"}.items()):
            of_measure = where(rows, pair=pair, measure=measure)
            axes.plot(
                [layers.index(layer) for layer in of_measure["layer"]],
                of_measure["value"],
                label=name,
                **style.numbered_look(number),
            )
        axes.set(title=title, xlabel="layer", xticks=range(len(layers)), xticklabels=layers)
        axes.tick_params(axis="x", labelsize=8)
    panels[0].set_ylabel("CCA on the test speakers")
    panels[0].legend()
    return Drawing("cca", figure, "Fine-tuning moved a layer where the left curve falls. A frozen layer has no Δ.")


def tag_counts(results: Results, experiment: str) -> Drawing | None:
    if (rows := results.rows("tag_counts", experiment=experiment)).empty:
        return None
    condition = rows["condition"].iloc[0]
    rows = where(rows, condition=condition).sort_values("before", ascending=False)
    figure, places = style.new_figure(2.8, width=7.5), np.arange(len(rows))
    axes = figure.subplots()
    for shift, column, label, colour in (
        (-0.2, "before", "in the corpus", style.GREY),
        (0.2, "after", f"in an epoch of stage 2 ({condition})", style.BLUE),
    ):
        axes.bar_label(axes.bar(places + shift, rows[column], 0.4, color=colour, label=label), fontsize=8)
    axes.set(xticks=places, xticklabels=rows["tag"], ylabel="training utterances")
    figure.legend(loc="outside upper center", ncols=2)
    return Drawing("tag_counts", figure, "Each tag before and after conversion and balancing, without its scaffolding.")


def f1_by_tag(results: Results, experiment: str) -> Drawing | None:
    if (rows := results.rows("tags", experiment=experiment)).empty:
        return None
    rows = rows[rows["support"] > 0]
    figure, conditions, tags = style.new_figure(3.6), list(rows["condition"].unique()), list(rows["tag"].unique())
    axes = figure.subplots()
    for number, condition in enumerate(conditions):
        of_condition, look = where(rows, condition=condition), style.numbered_look(number)
        places = np.arange(len(of_condition)) + 0.7 * ((number + 0.5) / len(conditions) - 0.5)
        axes.vlines(places, of_condition["low"], of_condition["high"], color=look["color"], lw=1)
        axes.plot(places, of_condition["f1"], linestyle="", label=condition, **look)
    axes.set(xticks=range(len(tags)), xticklabels=tags, ylabel="sentence-level F1", ylim=(-0.02, 1.02))
    figure.legend(loc="outside upper center", ncols=min(len(conditions), 4))
    return Drawing(
        "tag_f1", figure, "The 95% intervals are over seeds, speakers, and the speakers of any spliced sounds."
    )
