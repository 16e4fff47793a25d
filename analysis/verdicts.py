"""One verdict per layer, from the gain in bits, and the comparison of layers."""

import math
from typing import Any

import pandas as pd

USEFUL_BITS = 0.0015
NEGLIGIBLE_BITS = 0.005
VERDICT_KEYS = ["encoder", "layer", "added", "reading"]

_EFFECTS = ("helps", "shortcut")


def verdict(gains: pd.DataFrame) -> str:
    """Take the first rule that fits. `gains` has the columns value, low and high, and a row per quantity."""

    def is_real(quantity: str) -> bool:
        return gains.at[quantity, "low"] > 0 and gains.at[quantity, "value"] >= USEFUL_BITS

    if is_real("gain") and is_real("gain_corrected"):
        return "helps"
    if is_real("gain") and is_real("gain_shifted"):
        return "shortcut"
    if (gains.loc[["gain", "gain_corrected"], "high"] < NEGLIGIBLE_BITS).all():
        return "redundant"
    return "inconclusive"


def speakers_to_settle(gains: pd.DataFrame, speakers: int) -> int | None:
    """Return roughly how many speakers would give a verdict, if values held and intervals shrank as 1/√n."""

    def growth(quantities: list[str], bound: str, line: float) -> float:
        rows = gains.loc[quantities]
        room = rows["value"] - line if bound == "low" else line - rows["value"]
        if (room <= 0).any() or (bound == "low" and (rows["value"] < USEFUL_BITS).any()):
            return math.inf
        return (((rows[bound] - rows["value"]) / room) ** 2).max()

    needed = speakers * min(
        growth(["gain", "gain_corrected"], "low", 0),
        growth(["gain", "gain_shifted"], "low", 0),
        growth(["gain", "gain_corrected"], "high", NEGLIGIBLE_BITS),
    )
    if not math.isfinite(needed):
        return None
    unit = 10 ** max(int(math.log10(max(needed, 1))) - 1, 0)
    return max(math.ceil(needed / unit) * unit, speakers + 1)


def verdict_table(bits: pd.DataFrame, speakers: int) -> pd.DataFrame:
    """Decide each layer from its rows of the curve.

    The logistic detector decides, unless only the MLP finds an effect.
    """
    rows: list[dict[str, Any]] = []
    for keys, layer in bits.groupby(VERDICT_KEYS, sort=False):
        gains = {detector: of_detector.set_index("quantity") for detector, of_detector in layer.groupby("detector")}
        found = {detector: verdict(by_quantity) for detector, by_quantity in gains.items()}
        strength = {name: (*_EFFECTS, outcome).index(outcome) for name, outcome in found.items()}
        decider = min(found, key=lambda name: (strength[name], name != "logistic"))
        needed = speakers_to_settle(gains[decider], speakers) if found[decider] == "inconclusive" else None
        rows.append(
            dict(zip(VERDICT_KEYS, keys, strict=True))
            | {"detector": decider, "verdict": found[decider], "speakers_needed": needed}
        )
    return pd.DataFrame(rows).astype({"speakers_needed": "Int64"})
