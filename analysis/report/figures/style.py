"""What the figures share. Colours are Okabe and Ito's, and each series also has a marker of its own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from turnprobe.analysis.report.figures.font import font_families
from turnprobe.analysis.tables import RAW_INPUT, Layer, Results, layers_of

BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
GREY, INK = "#8C8C8C", "#222222"
WIDTH = 9.0

SETTINGS: dict[Any, Any] = {
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # Otherwise every tick is measured again, to place the title.
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # Names are the user's, and a $ in one is only a $.
}

_COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY)
_MARKERS = "os^Dv<>PX"


@dataclass(frozen=True)
class Drawing:
    name: str
    figure: Figure
    how_to_read: str

    def settle_layout(self) -> None:
        """Or every file that it is saved to would draw it twice."""
        if engine := self.figure.get_layout_engine():
            engine.execute(self.figure)
        self.figure.set_layout_engine(None)


def applied() -> AbstractContextManager[None]:
    return matplotlib.rc_context(SETTINGS | {"font.family": font_families()})


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def look_of(results: Results, encoder: str) -> dict[str, Any]:
    if encoder == RAW_INPUT:
        return {"color": INK, "marker": "*"}
    return numbered_look(results.encoders().index(encoder))


def numbered_look(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number % len(_COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}


def series(results: Results, rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each encoder's rows by `depth`, with the raw input as their first point."""
    rows = rows.assign(depth=[results.depth(*layer) for layer in zip(rows["encoder"], rows["layer"], strict=True)])
    for encoder in drawn_encoders(rows):
        yield encoder, rows[rows["encoder"].isin([RAW_INPUT, encoder])].sort_values("depth")


def drawn_encoders(rows: pd.DataFrame) -> list[str]:
    names = list(dict.fromkeys(rows["encoder"]))
    return [name for name in names if name != RAW_INPUT] or names


def draw_by_depth(
    axes: Axes, results: Results, rows: pd.DataFrame, value: str = "value", dashed: bool = False, band: bool = True
) -> None:
    for encoder, of_encoder in series(results, rows):
        look: dict[str, Any] = look_of(results, encoder) | (
            {"linestyle": "--", "markerfacecolor": "white"} if dashed else {}
        )
        axes.plot(of_encoder["depth"], of_encoder[value], **look)
        if band and len(of_encoder) > 1:
            axes.fill_between(
                of_encoder["depth"],
                of_encoder["low"],
                of_encoder["high"],
                color=look["color"],
                alpha=0.1 if dashed else 0.2,
                lw=0,
            )
        elif band:
            axes.vlines(of_encoder["depth"], of_encoder["low"], of_encoder["high"], color=look["color"], alpha=0.4)


def label_depths(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    """Use the layers' own names where the encoders agree on them, and their numbers elsewhere."""
    names: dict[int, set[str]] = {}
    for encoder, layer in layers_of(rows):
        names.setdefault(results.depth(encoder, layer), set()).add(RAW_INPUT if encoder == RAW_INPUT else layer)
    step = 1 + len(names) // 18
    depths = [depth for depth in sorted(names) if depth < 0 or depth % step == step - 1]
    axes.set_xticks(depths, [min(names[depth]) if len(names[depth]) == 1 else str(depth) for depth in depths])
    if len(names) > 7:
        axes.get_xticklabels()[0].set_horizontalalignment("right" if depths[0] < 0 else "center")
    axes.set_xlabel("layer")


def legend(figure: Figure, results: Results, rows: pd.DataFrame, solid: str = "", dashed: str = "") -> None:
    handles = [Line2D([], [], label=name, **look_of(results, name)) for name in drawn_encoders(rows)]
    handles += [
        Line2D([], [], color=GREY, ls=style, label=text) for style, text in (("-", solid), ("--", dashed)) if text
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=min(len(handles), 4))


def label_layers(axes: Axes, layers: list[Layer], axis: str = "x", panels: int = 1) -> None:
    """Mark layers that stand side by side, with each encoder's name beside its own."""
    along = axes.xaxis if axis == "x" else axes.yaxis
    along.set_ticks(range(len(layers)), ["" if e in (RAW_INPUT, "prosody") else layer for e, layer in layers])
    if len(layers) * panels > 36:
        along.set_tick_params(labelsize=6)
    encoders = list(dict.fromkeys(encoder for encoder, _ in layers))
    places = [[place for place, (owner, _) in enumerate(layers) if owner == encoder] for encoder in encoders]
    along.set_ticks([sum(positions) / len(positions) + 1e-3 for positions in places], encoders, minor=True)
    along.remove_overlapping_locs = False
    along.set_tick_params(which="minor", length=0, pad=17)
    for text, positions in zip(along.get_minorticklabels(), places, strict=True):
        if axis == "x" and len(positions) * 80 < len(text.get_text()) * len(layers) * panels:
            text.set_rotation(90)
