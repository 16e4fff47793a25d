"""The answer, in the plain sentences that open the report."""

from dataclasses import dataclass
from itertools import groupby

import pandas as pd

from turnprobe.analysis.tables import ELAPSED, RAW_INPUT, Results, layer_name, layers_of, where, with_main_detector
from turnprobe.analysis.units import units_sentence
from turnprobe.analysis.verdicts import USEFUL_BITS
from turnprobe.analysis.wording import Wording

_WITHOUT_TIMING = {
    "shortcut": "gains mostly by {shortcut}",
    "redundant": "is redundant",
    "inconclusive": "is inconclusive",
}
_FEW_SPEAKERS = 40
_QUOTED_LATENCY_MS = 300
_HOPELESS_FACTOR = 50


@dataclass(frozen=True)
class Point:
    lead: str
    detail: str


def answer(results: Results, added: str, reading: str) -> list[Point]:
    verdicts = results.rows("verdicts", added=added, reading=reading)
    if verdicts.empty:
        return []
    curve = results.main_rows(added, reading)
    name = "Prosody" if added == "prosody" else added
    points = []
    for encoder, of_encoder in sorted(verdicts.groupby("encoder", sort=False), key=lambda pair: pair[0] == RAW_INPUT):
        points.append(
            _where_it_helps(name, encoder, of_encoder, where(curve, encoder=encoder, metric="bits"), results.target)
        )
        points += _best_layer(results, encoder, reading, with_main_detector(curve))
    return [*points, *_single_features(results, added, reading), _how_sure(results, verdicts)]


def live_points(results: Results) -> list[Point]:
    """Say which encoders owe their offline scores to the future, and what an endpointer gains on a timer."""
    points = []
    audit, ends = results.rows("audit"), results.rows("endpointing")
    for encoder in dict.fromkeys(audit["encoder"]) if len(audit) else ():
        checks = where(audit, encoder=encoder).pivot(index="layer", columns="check", values="value")
        if {"lookahead_ms", "sample_auc", "causal_auc"} <= set(checks) and (reach := checks["lookahead_ms"].max()) > 80:
            layer = (checks["sample_auc"] - checks["causal_auc"]).idxmax()
            check = checks.loc[layer]
            detail = f"At layer {layer} its AUC is {check['sample_auc']:.3f} offline and {check['causal_auc']:.3f} live"
            clock = where(audit, encoder=ELAPSED, check="placebo_auc")["value"].max()
            if pd.notna(check.get("placebo_auc")) and pd.notna(clock):
                detail += (
                    f". On a fake boundary it scores {check['placebo_auc']:.3f}, and elapsed time alone {clock:.3f}"
                )
            extent = "the whole cut" if reach == float("inf") else f"up to {reach:.0f} ms ahead"
            points.append(Point(f"{encoder} reads {extent}.", f"{detail}."))
    if len(ends):
        rows = where(ends, budget_ms=min(_QUOTED_LATENCY_MS, ends["budget_ms"].max())).set_index("system")
        best, timer = rows.loc[rows["false_cutoffs"].idxmin()], rows.loc["silence"]
        lead = f"A timer of {timer['latency_ms']:.0f} ms cuts off {timer['false_cutoffs']:.0%} of mid-turn pauses."
        detail = (
            f"The fewest, {best['false_cutoffs']:.0%} ({best['low']:.0%} to {best['high']:.0%}), are by {best.name}, "
            f"at a mean latency of {best['latency_ms']:.0f} ms."
        )
        points.append(Point(lead, "No detector does better." if best.name == "silence" else detail))
    return points


def _where_it_helps(name: str, encoder: str, verdicts: pd.DataFrame, bits: pd.DataFrame, target: Wording) -> Point:
    layers = list(verdicts["layer"])
    otherwise = {kind: text.format(shortcut=target.shortcut) for kind, text in _WITHOUT_TIMING.items()}
    having = {kind: list(where(verdicts, verdict=kind)["layer"]) for kind in ("helps", *_WITHOUT_TIMING)}
    subject = "raw log-mel input" if encoder == RAW_INPUT else encoder
    # Tables of an earlier method lack the column, and are shown as they were.
    helped = list(verdicts["layer"][verdicts.get("beyond_chance", verdicts["verdict"] == "helps")])
    maybe_chance = [layer for layer in having["helps"] if layer not in helped]
    unsettled = [*having["inconclusive"], *maybe_chance]
    if len(layers) == 1 and encoder == RAW_INPUT:
        outcome = "inconclusive" if maybe_chance else verdicts["verdict"].iloc[0]
        lead = f"{name} {'helps' if helped else otherwise[outcome]} on {subject}."
    elif len(helped) == len(layers):
        lead = f"{name} helps {subject} at {'every layer probed' if len(layers) > 1 else _spans(layers, layers)}."
    elif not helped:
        lead = f"{name} is not shown to help {subject} at any layer probed."
        if len(having["redundant"]) == len(layers):
            lead = f"{name} adds no {target.signal} that these detectors could use to {subject}, at any layer probed."
    elif helped == layers[: len(helped)]:
        unsure = "" if layers[len(helped)] not in unsettled else "clearly "
        lead = f"{name} stops {unsure}helping {subject} after layer {helped[-1]}."
    else:
        lead = f"{name} helps {subject} at {_spans(helped, layers)}."

    sentences = []
    if helped:
        deciding = bits.merge(where(verdicts, verdict="helps")[["layer", "detector"]])
        timing = where(deciding, quantity="gain_corrected").set_index("layer")
        sizes = [
            f"{row.value:.4f} bits a {target.unit} ({row.low:.4f} to {row.high:.4f})"
            + ("" if encoder == RAW_INPUT else f" at layer {row.Index}")
            + (" to the MLP" if row.detector == "mlp" else "")
            for row in timing.loc[list(dict.fromkeys([timing["value"].idxmax(), helped[-1]]))].itertuples()
        ]
        worth = f"Its {target.signal} is worth {', and '.join(sizes)}"
        sentences.append(f"{worth}: new, or easier to read than in the layer.")
    if encoder != RAW_INPUT:
        sentences += [
            f"At {_spans(having[kind], layers)} it {text}." for kind, text in otherwise.items() if having[kind]
        ]
        if maybe_chance:
            count = f"{len(maybe_chance)} {'more ' if helped else ''}layer{'s' if len(maybe_chance) > 1 else ''}"
            sentences.append(f"The verdict on {count} is narrow enough to be chance, among so many layers.")
    return Point(lead, " ".join(sentences))


def _best_layer(results: Results, encoder: str, reading: str, curve: pd.DataFrame) -> list[Point]:
    layers = results.rows("layers", encoder=encoder, reading=reading, metric="bits")
    if encoder == RAW_INPUT or len(layers) < 2:
        return []
    best = layers["best_layer"].iloc[0]
    shallowest = layers[layers["low"] <= 0]["layer"].iloc[0]
    target = results.target
    detail = "".join(
        f"Alone it reaches an {target.metric_name} of {row.value:.4f} ({row.low:.4f} to {row.high:.4f}). "
        for row in where(curve, encoder=encoder, layer=best, metric=target.metric, quantity="alone").itertuples()
    )
    if shallowest != best:
        detail += f"Layer {shallowest} is the shallowest that is not clearly worse."
    elif best != layers["layer"].iloc[0]:
        detail += "Every shallower layer is clearly worse."
    if len(ahead := layers[layers["high"] < 0]):
        detail += f" On the speakers who did not choose it, though, layer {ahead['layer'].iloc[0]} does better."
    return [Point(f"Layer {best} of {encoder} {target.predicts} best.", detail.strip())]


def _single_features(results: Results, added: str, reading: str) -> list[Point]:
    scan = results.rows("features", added=added, reading=reading, collar=results.target.collar, metric="bits")
    points, signal = [], results.target.signal
    for encoder, layer in layers_of(scan) if len(scan) else ():
        useful = useful_features(with_main_detector(where(scan, encoder=encoder, layer=layer)))
        if useful:
            more = f", and {len(useful) - 5} more" if len(useful) > 5 else ""
            lead = f"By {'itself' if len(useful) == 1 else 'themselves'}, {len(useful)} of the features add {signal} to"
            points.append(
                Point(f"{lead} {layer_name(encoder, layer)}.", f"Largest first: {', '.join(useful[:5])}{more}.")
            )
        else:
            points.append(Point(f"No single feature is shown to add {signal} to {layer_name(encoder, layer)}.", ""))
    return points


def useful_features(bits: pd.DataFrame) -> list[str]:
    """Return those whose gain and corrected gain reach the line, the latter surviving the adjustment."""
    gain, corrected = (where(bits, quantity=name).set_index("feature") for name in ("gain", "gain_corrected"))
    passing = (corrected["p_adjusted"] < 0.05) & (corrected["value"] >= USEFUL_BITS) & (gain["value"] >= USEFUL_BITS)
    return list(corrected[passing].sort_values("value", ascending=False).index)


def _how_sure(results: Results, verdicts: pd.DataFrame) -> Point:
    settings = results.manifest["probe"]
    speakers = settings["reported_speakers"]
    open_rows = where(verdicts, verdict="inconclusive")
    settled = len(verdicts) - len(open_rows)
    lead = f"{settled} of {len(verdicts)} verdicts are settled, by 95% intervals over {speakers} speakers."
    sentences = []
    needs = open_rows["speakers_needed"].dropna()
    needs = needs[needs <= _HOPELESS_FACTOR * speakers]
    if len(needs):
        count = f"{needs.min():,.0f}" + (f" to {needs.max():,.0f}" if needs.max() > needs.min() else "")
        share = "the rest" if len(needs) == len(open_rows) else f"{len(needs)} more"
        sentences.append(f"Roughly {count} reported speakers would settle {share}, if the values hold.")
    if len(needs) < len(open_rows):
        sentences.append(
            f"{len(open_rows) - len(needs)} lie so near a threshold that more speakers may not settle them."
        )
    if len(open_rows) and verdicts["reading"].iloc[0] == "streaming" and results.target.unit == "frame":
        sentences.append("A larger sample (the audit's --frames) would also help.")
    if settings["protocol"] == "paper":
        sentences.append(
            "The paper's protocol reports on a quarter of the speakers and can be fooled by a frame counter; "
            "the default protocol would make this surer."
        )
    elif not sentences:
        few = speakers < _FEW_SPEAKERS
        sentences.append(
            "More speakers would narrow the intervals."
            if few
            else "Another seed, or another corpus, would show how far they carry."
        )
    return Point(lead, " ".join([*sentences, units_sentence(settings)]).strip())


def _spans(chosen: list[str], layers: list[str]) -> str:
    """Write layers as in "layers 0–2 and 5"."""
    runs = [list(run) for inside, run in groupby(layers, key=lambda layer: layer in chosen) if inside]
    pieces = []
    for run in runs:
        unbroken = all(map(str.isdecimal, run)) and int(run[-1]) - int(run[0]) == len(run) - 1
        pieces += [f"{run[0]}–{run[-1]}"] if len(run) > 2 and unbroken else run
    listing = pieces[0] if len(pieces) == 1 else f"{', '.join(pieces[:-1])} and {pieces[-1]}"
    return f"{'layer' if len(chosen) == 1 else 'layers'} {listing}"
