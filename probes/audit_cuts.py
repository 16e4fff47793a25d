"""What an audit encodes again: the prefixes that a live system would have heard, and cuts with a fake boundary."""

import numpy as np
import pandas as pd

from turnprobe.extract.frames import FRAME_RATE, GRACE_FRAMES, Ints, rng_for, seconds_needed
from turnprobe.probes.targets.turn_ends import GUARD_FRAMES, MAIN_COLLAR

_MOST_PAUSE_IN_A_FAKE_TAIL = 0.25


def choose_cuts(cuts: pd.DataFrame, count: int) -> Ints:
    """Take one cut from each speaker before a second from any."""
    shuffled = cuts.iloc[rng_for("audit").permutation(len(cuts))]
    shuffled = shuffled[shuffled["frames"] > GRACE_FRAMES]
    return np.sort(shuffled.groupby("speaker").cumcount().sort_values(kind="stable").index[:count])


def prefix_cuts(cuts: pd.DataFrame, offsets: Ints, rows: Ints) -> pd.DataFrame:
    """Give each row of the cache a cut of its own, which stops where a live system would have got to."""
    rows = np.unique(rows)
    holder = np.searchsorted(offsets, rows, side="right") - 1
    cuts, frames = cuts.iloc[holder].reset_index(drop=True), rows - offsets[holder]
    ends = (cuts["start"] + [seconds_needed(frame) for frame in frames]).round(3)
    return cuts.assign(cut=cuts["cut"] + "@" + frames.astype(str), end=ends, frames=1, row=rows, text="")


def placebo_cuts(cuts: pd.DataFrame, pauses: pd.DataFrame) -> pd.DataFrame:
    """Mark a boundary in mid-speech, and keep as long a tail of continuing speech as the real end had of silence."""
    pauses_in = {cut: inside[["start", "end"]].to_numpy() for cut, inside in pauses.groupby("cut")}
    collar = (int(MAIN_COLLAR) + 1) / FRAME_RATE
    rows = []
    for cut in cuts.dropna(subset="turn_end").drop(columns="frames").to_dict("records"):
        tail = cut["end"] - cut["turn_end"]
        # It needs negatives before it, and its own collar and tail must stay clear of the real end's collar.
        earliest = cut["start"] + collar + 2 * GUARD_FRAMES / FRAME_RATE
        times = np.arange(earliest, cut["turn_end"] - collar - max(tail, collar), 0.01)[:, None]
        starts, ends = pauses_in.get(cut["cut"], np.empty((0, 2))).T
        silent = (np.minimum(ends, times + tail) - np.maximum(starts, times)).clip(min=0).sum(axis=1)
        in_speech = ~((starts <= times) & (times < ends)).any(axis=1) & (silent <= _MOST_PAUSE_IN_A_FAKE_TAIL * tail)
        if in_speech.any():
            boundary = round(rng_for("placebo", cut["cut"]).choice(times[in_speech, 0]), 3)
            rows.append(cut | {"turn_end": boundary, "end": round(boundary + tail, 3), "text": ""})
    return pd.DataFrame(rows)


def delayed_rows(rows: Ints, positions: Ints, delays: list[int]) -> Ints:
    """Return the row that a live system has at each of `rows`, which lie at `positions` in their cuts.

    It is −1 while nothing has come out yet.
    """
    back = np.array(delays)[positions] if any(delays) else 0
    return np.where(back > positions, -1, rows - back)
