"""One cut, from its waveform to the detectors' output."""

import numpy as np

from turnprobe.analysis.report.figures import style
from turnprobe.analysis.report.figures.style import Drawing
from turnprobe.analysis.tables import RAW_INPUT, Results, layer_name, layers_of, where, with_main_detector
from turnprobe.extract.frames import FRAME_RATE


def example_cut(results: Results) -> Drawing | None:
    outline, predictions = results.rows("example"), results.rows("example_predictions", reading="offline")
    if outline.empty or predictions.empty:
        return None
    added = predictions["added"].iloc[0]
    predictions = with_main_detector(where(predictions, added=added))
    figure = style.new_figure(5.8)
    wave, pitch, energy, output = figure.subplots(4, sharex=True, height_ratios=(1, 1, 1, 1.7))
    time = outline["time"]
    wave.fill_between(time, outline["wave_low"], outline["wave_high"], color=style.INK, lw=0.4)
    wave.set(ylabel="waveform", yticks=[], title=f"{outline['cut'].iloc[0]}, by {outline['speaker'].iloc[0]}")
    pitch.plot(time, outline["f0_hz"].where(outline["f0_hz"] > 0), ".", color=style.INK, ms=2.5)
    pitch.set_ylabel("pitch (Hz)")
    energy.plot(time, outline["level_db"], color=style.INK, lw=1)
    energy.set_ylabel("energy (dB)")

    layers = layers_of(predictions)
    ranking = results.rows("layers", reading="offline")
    best = (ranking["best_encoder"].iloc[0], ranking["best_layer"].iloc[0])
    for encoder, layer in dict.fromkeys([layers[0], best if best in layers else layers[-1]]):
        colour = style.VERMILION if encoder == RAW_INPUT else style.BLUE
        for name, line, suffix in (("alone", "--", "alone"), ("joint", "-", f"with {added}")):
            probability = where(predictions, encoder=encoder, layer=layer, input=name).set_index("frame")["probability"]
            probability = probability.reindex(np.arange(probability.index.max() + 1))
            label = f"{layer_name(encoder, layer)} {suffix}"
            output.plot((probability.index + 0.5) / FRAME_RATE, probability, line, color=colour, lw=1.3, label=label)
    output.set(ylabel="P(turn end)", xlabel="seconds since the cut began", ylim=(-0.03, 1.03), xlim=(0, time.max()))

    for axes in figure.axes:
        named = axes is output
        for value, text, colour in ((1, "positive", "#D5ECFA"), (-1, "dropped", "#E8E8E8")):
            edges = np.flatnonzero(np.diff(outline["label"] == value, prepend=False, append=False)) * 2 * time.iloc[0]
            for number, (start, end) in enumerate(edges.reshape(-1, 2)):
                axes.axvspan(start, end, color=colour, lw=0, zorder=0, label=text if named and number == 0 else "")
        axes.axvline(outline["turn_end"].iloc[0], color=style.INK, ls=":", lw=1.2, label="turn end" if named else "")
    figure.legend(loc="outside upper center", ncols=4)
    return Drawing(
        "example",
        figure,
        "A good detector stays low over the unshaded, negative frames, pauses included, and rises in the blue collar "
        "around the turn end; grey frames are neither fitted nor scored.",
    )
