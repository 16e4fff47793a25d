"""How much prosody each layer holds, and what single features add."""

import numpy as np
import pandas as pd

from turnprobe.analysis.report.answer import useful_features
from turnprobe.analysis.report.figures import style
from turnprobe.analysis.report.figures.style import Drawing
from turnprobe.analysis.tables import Results, layer_name, layers_of, where, with_main_detector
from turnprobe.analysis.verdicts import USEFUL_BITS

_NAMED_FEATURES = 4
_MOST_PANELS = 6


def _main_window(results: Results) -> pd.DataFrame:
    rows = results.rows("reconstruction")
    return where(rows, window=rows["window"].min()) if len(rows) else rows


def _single_features(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows before the control and the summaries."""
    names = list(dict.fromkeys(rows["feature"]))
    return rows[rows["feature"].isin(names[: min(names.index(n) for n in ("broadband_energy", "pitch") if n in names)])]


def r2_by_depth(results: Results) -> Drawing | None:
    rows = _main_window(results)
    if rows.empty:
        return None
    figure = style.new_figure(3.4)
    panels = figure.subplots(1, 2, sharey=True)
    titles = {"median": "median of the 41 features", "broadband_energy": "broadband energy (control)"}
    for axes, (feature, title) in zip(panels, titles.items(), strict=True):
        for regressor in ("ridge", "mlp"):
            of_feature = where(rows, feature=feature, regressor=regressor)
            style.draw_by_depth(axes, results, of_feature, "r2", dashed=regressor == "mlp")
        style.label_depths(axes, results, rows)
        axes.set_title(title)
        axes.grid(axis="y", alpha=0.25)
    panels[0].set(ylabel="R² on new speakers", ylim=(max(min(panels[0].get_ylim()[0], 0), -0.5), 1.03))
    style.legend(figure, results, rows, solid="ridge", dashed="MLP")
    return Drawing(
        "r2_by_depth", figure, "The higher the line, the more of the prosody bank can be read back from that layer."
    )


def r2_map(results: Results) -> Drawing | None:
    rows = _main_window(results)
    if rows.empty:
        return None
    rows = _single_features(where(rows, regressor="ridge"))
    layers, features = layers_of(rows), list(dict.fromkeys(rows["feature"]))
    figure = style.new_figure(7.6, min(4.5 + 0.4 * len(layers), style.WIDTH))
    axes = figure.subplots()
    image = axes.imshow(rows["r2"].to_numpy().reshape(len(layers), -1).T, vmin=0, vmax=1, cmap="cividis", aspect="auto")
    axes.set_yticks(range(len(features)), features, fontsize=8)
    style.label_layers(axes, layers)
    figure.colorbar(image, label="ridge R²", shrink=0.5)
    return Drawing(
        "r2_map", figure, "A bright cell is a feature that the layer holds, and a dark row is one that no layer does."
    )


def feature_scatter(results: Results, added: str, reading: str) -> Drawing | None:
    collar = results.target.collar
    scan = with_main_detector(results.rows("features", added=added, reading=reading, collar=collar, metric="bits"))
    if scan.empty:
        return None
    layers = layers_of(scan)[-_MOST_PANELS:]
    columns = min(len(layers), 2)
    figure = style.new_figure(3.9 * -(-len(layers) // columns))
    for number, (encoder, layer) in enumerate(layers, start=1):
        axes = figure.add_subplot(-(-len(layers) // columns), columns, number)
        of_layer = where(scan, encoder=encoder, layer=layer)
        gains = where(of_layer, quantity="gain_corrected").set_index("feature")
        held = _main_window(results)
        held = where(held, encoder=encoder, layer=layer, regressor="ridge") if len(held) else held
        if len(held) and added.partition("/")[0] == "prosody":
            r2 = held.set_index("feature")["r2"]
            gains = gains.assign(x=r2.clip(lower=-0.1))
            axes.axvline(r2["median"], color=style.GREY, ls=":", lw=1, label="median R²")
            axes.set_xlabel("ridge R² from this layer")
        else:
            gains = gains.assign(x=np.arange(len(gains)))
            axes.set_xlabel("feature number")
        useful = gains.index.isin(useful_features(of_layer))
        axes.vlines(gains["x"], gains["low"], gains["high"], color=style.GREY, lw=0.6, alpha=0.6)
        axes.plot("x", "value", "o", data=gains[~useful], color=style.BLUE, mfc="white", label="not shown to be useful")
        axes.plot("x", "value", "D", data=gains[useful], color=style.VERMILION, label="useful")
        axes.axhline(USEFUL_BITS, color=style.INK, ls="--", lw=1, label=f"{USEFUL_BITS} bits")
        _name_the_largest(axes, gains)
        axes.set(title=layer_name(encoder, layer), ylabel=f"corrected gain ({results.target.per_unit})")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return Drawing(
        "features",
        figure,
        "Each point is one feature added by itself; a diamond has a real gain that reaches the dashed line"
        + (", and if it is also left of the median R², the encoder lacks it." if len(_main_window(results)) else "."),
    )


def _name_the_largest(axes: style.Axes, gains: pd.DataFrame) -> None:
    """Put each name beside its point, and higher where a lower name is in the way."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    line = 0.055 * (top - bottom)
    height = max(gains["value"].median(), USEFUL_BITS) + line / 2
    for name, row in gains.dropna(subset="x").nlargest(_NAMED_FEATURES, "value")[::-1].iterrows():
        height = max(height + line, row["value"] + line / 2)
        side = 1 if row["x"] < (left + right) / 2 else -1
        axes.annotate(
            str(name),
            (row["x"], row["value"]),
            (row["x"] + 0.03 * side * (right - left), height),
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=8,
            arrowprops={"arrowstyle": "-", "color": style.INK, "lw": 0.4, "relpos": (float(side < 0), 0.5)},
        )
    axes.set_ylim(bottom, max(top, height + line))
