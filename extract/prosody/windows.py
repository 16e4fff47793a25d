"""Statistics of windows that end at the current row. None looks ahead."""

import numpy as np
from scipy import ndimage

from turnprobe.extract.frames import Bools, Floats, Ints

ROW_RATE = 100
FEWEST_ROWS = 3


def rows_in(seconds: float) -> int:
    return round(seconds * ROW_RATE)


def delayed(values: np.ndarray, rows: int = 1, fill: float = 0) -> np.ndarray:
    """Return each row's value from `rows` earlier."""
    result = np.full_like(values, fill)
    result[rows:] = values[: max(len(values) - rows, 0)]
    return result


def change(values: Floats) -> Floats:
    """Return the difference from the row before; 0 in the first."""
    return np.diff(values, axis=0, prepend=values[:1])


def window_sum(values: np.ndarray, seconds: float) -> Floats:
    totals = np.cumsum(values, dtype=np.float64)
    return totals - delayed(totals, rows_in(seconds))


def window_max(values: Floats, seconds: float) -> Floats:
    size = rows_in(seconds)
    return ndimage.maximum_filter1d(values, size, mode="nearest", origin=(size - 1) // 2)


def window_min(values: Floats, seconds: float) -> Floats:
    return -window_max(-values, seconds)


def ratio(above: np.ndarray, below: np.ndarray, where: Bools) -> Floats:
    """Divide where `where` holds, and give 0 elsewhere."""
    return np.divide(above, below, out=np.zeros(len(where)), where=where)


def window_mean(values: Floats, valid: Bools, seconds: float) -> tuple[Floats, Bools]:
    """Return the mean of the valid rows, and whether there were enough of them."""
    count = window_sum(valid, seconds)
    enough = count >= FEWEST_ROWS
    return ratio(window_sum(values * valid, seconds), count, enough), enough


def window_range(values: Floats, valid: Bools, seconds: float) -> Floats:
    highest = window_max(np.where(valid, values, -np.inf), seconds)
    lowest = window_min(np.where(valid, values, np.inf), seconds)
    return np.where(window_sum(valid, seconds) >= FEWEST_ROWS, highest - lowest, 0.0)


def window_slope(values: Floats, valid: Bools, seconds: float) -> Floats:
    """Return the least-squares slope per second through the valid rows."""
    # Ages, not absolute times: their squares would lose the answer to rounding in an hour of audio.
    age = np.arange(rows_in(seconds), dtype=np.float64)
    weights, weighted = valid.astype(np.float64), values * valid
    count, total = window_sum(weights, seconds), window_sum(weighted, seconds)
    ages, squares, products = (
        np.convolve(signal, kernel)[: len(values)]
        for signal, kernel in ((weights, age), (weights, age**2), (weighted, age))
    )
    return ROW_RATE * ratio(ages * total - count * products, count * squares - ages**2, count >= FEWEST_ROWS)


def running_mean(values: Floats, valid: Bools, before_first: float | Floats = 0.0) -> Floats:
    """Return the mean of all valid rows so far."""
    count = np.cumsum(valid)
    return np.where(count > 0, np.cumsum(values * valid) / np.maximum(count, 1), before_first)


def latest(events: Bools) -> Ints:
    """Return the row of the latest event; -1 before the first."""
    return np.maximum.accumulate(np.where(events, np.arange(len(events)), -1))


def held(values: Floats, valid: Bools) -> Floats:
    """Keep the latest valid value; 0 before the first."""
    source = latest(valid)
    return np.where(source >= 0, values[source], 0.0)


def onsets(flags: Bools) -> Bools:
    return flags & ~delayed(flags)


def run_seconds(flags: Bools) -> Floats:
    """Return how long the flag has been up; 0 where it is down."""
    return (np.arange(len(flags)) - latest(~flags)) / ROW_RATE
