"""How alike the layers are, to each other and to the prosody bank."""

import numpy as np

from turnprobe.analysis.report.figures import style
from turnprobe.analysis.report.figures.style import Drawing
from turnprobe.analysis.tables import Results, layers_of, where

_TITLES = {"mean_cca": "mean CCA", "pwcca": "PWCCA", "cka": "linear CKA"}
_AS_LAYER = {"stream_a": "encoder", "layer_a": "layer"}


def similarity_to_prosody(results: Results) -> Drawing | None:
    rows = results.rows("similarity", stream_b="prosody").rename(columns=_AS_LAYER)
    if rows.empty:
        return None
    figure = style.new_figure(3.2)
    panels = figure.subplots(1, len(_TITLES), sharey=True)
    for axes, (measure, title) in zip(panels, _TITLES.items(), strict=True):
        style.draw_by_depth(axes, results, where(rows, measure=measure), band=False)
        style.draw_by_depth(axes, results, where(rows, measure=f"{measure}_floor"), dashed=True, band=False)
        style.label_depths(axes, results, rows)
        axes.tick_params(axis="x", labelsize=8)
        axes.set_title(title)
    panels[0].set_ylabel("similarity to the prosody bank")
    style.legend(figure, results, rows, solid="as recorded", dashed="cuts shuffled")
    return Drawing(
        "similarity_to_prosody",
        figure,
        "The further a solid line lies above its dashed chance floor, the more that layer shares with prosody.",
    )


def similarity_maps(results: Results) -> Drawing | None:
    rows = results.rows("similarity").rename(columns=_AS_LAYER)
    if rows.empty:
        return None
    others = list(zip(rows["stream_b"], rows["layer_b"], strict=True))
    layers = sorted(
        {*layers_of(rows), *others},
        key=lambda layer: (layer[0] == "prosody", layer[0] != "fbank", layer[0], results.depth(*layer)),
    )
    figure = style.new_figure(3.9)
    panels = figure.subplots(1, len(_TITLES), sharey=True)
    for axes, (measure, title) in zip(panels, _TITLES.items(), strict=True):
        cells = np.full((len(layers), len(layers)), np.nan)
        np.fill_diagonal(cells, 1)
        for row in where(rows, measure=measure).itertuples():
            a, b = layers.index((row.encoder, row.layer)), layers.index((row.stream_b, row.layer_b))
            cells[a, b] = cells[b, a] = row.value
        image = axes.imshow(cells, vmin=0, vmax=1, cmap="cividis")
        style.label_layers(axes, layers, panels=len(_TITLES))
        axes.set_title(title)
    style.label_layers(panels[0], layers, "y", panels=len(_TITLES))
    figure.colorbar(image, ax=panels, shrink=0.6)
    return Drawing("similarity_maps", figure, "The brighter a cell, the more alike the two layers are on new speakers.")
