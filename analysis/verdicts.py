"""One verdict per layer, from the gain in bits. Each needs evidence of its own, and doubt is `inconclusive`."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy import special

from turnprobe.analysis.tables import RAW_INPUT

USEFUL_BITS = 0.0015
NEGLIGIBLE_BITS = 0.005
VERDICT_KEYS = ["encoder", "layer", "added", "reading"]

_MOST_TIMING_IN_A_SHORTCUT = 0.5  # of the gain
_CONTROL_ERROR = 0.01  # of the gain: a roll keeps a large shortcut only about this exactly
_TIMING = ["gain", "gain_corrected"]
_FAMILY_ERROR = 0.05


def verdict(gains: pd.DataFrame) -> str:
    """Take the first rule that fits one detector. `gains` has value, low and high, and a row per quantity."""

    def is_real(quantity: str) -> bool:
        return gains.at[quantity, "low"] > 0 and gains.at[quantity, "value"] >= USEFUL_BITS

    clears_the_control = gains.at["gain_corrected", "low"] > _CONTROL_ERROR * gains.at["gain", "value"]
    if is_real("gain") and is_real("gain_corrected") and clears_the_control:
        return "helps"
    if is_real("gain") and is_real("gain_shifted") and gains.at["gain_corrected", "high"] < _shortcut_line(gains):
        return "shortcut"
    if gains.at["gain", "high"] < NEGLIGIBLE_BITS:
        return "redundant"
    return "inconclusive"


def is_outdone(mlp: pd.DataFrame, logistic: pd.DataFrame) -> bool:
    """An MLP that does worse with the timing than the logistic detector without it has only been easier to train."""
    without_timing = logistic.at["alone", "value"] - max(logistic.at["gain_shifted", "value"], 0)
    return bool(mlp.at["joint", "value"] > without_timing)


def deciding_detector(found: Mapping[str, str]) -> str:
    """An effect needs one detector to find it, and `redundant` needs all. Of equals, the logistic one is named."""
    order = ("helps", "shortcut", "inconclusive", "redundant")
    return min(found, key=lambda detector: (order.index(found[detector]), detector != "logistic"))


def growth_to_settle(gains: pd.DataFrame) -> tuple[float, float]:
    """Return how many times the speakers would show an effect, and how many would show none, if the values held."""

    def to_clear_zero(quantity: str) -> float:
        value, low = gains.at[quantity, "value"], gains.at[quantity, "low"]
        return ((value - low) / value) ** 2 if value >= USEFUL_BITS else math.inf

    def to_stay_under(quantity: str, line: float) -> float:
        # A gain under 0 is the cost of fitting, which more speakers take away.
        value, high = max(gains.at[quantity, "value"], 0), gains.at[quantity, "high"]
        # Around no gain at all, an interval shrinks as 1/n and not as 1/√n.
        power = 2 if value >= USEFUL_BITS else 1
        return (max(high - value, 0) / (line - value)) ** power if value < line else math.inf

    helps = max(map(to_clear_zero, _TIMING))
    shortcut = max(
        to_clear_zero("gain"), to_clear_zero("gain_shifted"), to_stay_under("gain_corrected", _shortcut_line(gains))
    )
    return min(helps, shortcut), to_stay_under("gain", NEGLIGIBLE_BITS)


def speakers_to_settle(by_detector: list[pd.DataFrame], speakers: int) -> int | None:
    """Return roughly how many speakers would give a verdict."""
    to_effect, to_none = zip(*map(growth_to_settle, by_detector), strict=True)
    needed = speakers * min(*to_effect, max(to_none))
    if not math.isfinite(needed):
        return None
    unit = 10 ** max(int(math.log10(max(needed, 1))) - 1, 0)
    return max(math.ceil(needed / unit) * unit, speakers + 1)


def verdict_table(bits: pd.DataFrame, speakers: int, units: int) -> pd.DataFrame:
    """Decide each layer from its rows of the curve, whose intervals resample so many `units` of speakers."""
    rows: list[dict[str, Any]] = []
    for keys, layer in bits.groupby(VERDICT_KEYS, sort=False):
        gains = {detector: of_detector.set_index("quantity") for detector, of_detector in layer.groupby("detector")}
        found = {detector: verdict(by_quantity) for detector, by_quantity in gains.items()}
        if found.get("mlp") == "helps" and "logistic" in gains and is_outdone(gains["mlp"], gains["logistic"]):
            found["mlp"] = "inconclusive"
            del gains["mlp"]  # Its narrow interval would promise a verdict with hardly more speakers.
        outcome = found[decider := deciding_detector(found)]
        needed = speakers_to_settle([*gains.values()], speakers) if outcome == "inconclusive" else None
        p = min(_p_of_timing(gains[name], units) if found[name] == "helps" else 1.0 for name in found)
        rows.append(
            dict(zip(VERDICT_KEYS, keys, strict=True))
            | {"detector": decider, "verdict": outcome, "speakers_needed": needed, "beyond_chance": p}
        )
    table = pd.DataFrame(rows).astype({"speakers_needed": "Int64"})
    by_curve = table.groupby(["added", "reading", table["encoder"] == RAW_INPUT])["beyond_chance"]
    return table.assign(beyond_chance=by_curve.transform(_holm).astype(bool))


def _shortcut_line(gains: pd.DataFrame) -> float:
    return _MOST_TIMING_IN_A_SHORTCUT * gains.at["gain", "value"]


def _p_of_timing(gains: pd.DataFrame, units: int) -> float:
    """Return the two-sided p that the weaker of two lower ends stands for, by Student's t."""
    rows = gains.loc[_TIMING]
    errors = (rows["value"] - rows["low"]).clip(lower=0) / special.stdtrit(units - 1, 0.975)
    return float(2 * special.stdtr(units - 1, -(rows["value"] / errors).min()))


def _holm(p: pd.Series) -> Any:
    from statsmodels.stats.multitest import multipletests

    return multipletests(p, _FAMILY_ERROR, "holm")[0]
