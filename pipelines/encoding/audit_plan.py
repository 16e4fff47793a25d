"""What an audit encodes: a sample of frames, the endpointer's queries, and cuts with a fake boundary."""

import numpy as np
import pandas as pd

from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.frames import (
    FRAME_RATE,
    GRACE_FRAMES,
    MAIN_COLLAR,
    Ints,
    frame_known_at,
    rng_for,
    seconds_needed,
)
from turnprobe.probes.endpointing import DELAYS, LONGEST_TIMEOUT
from turnprobe.probes.targets import GUARD_FRAMES

_TIMED = ["cut", "speaker", "start", "turn_end", "end"]
_TAILS_LONG_ENOUGH = 0.75
_MOST_PAUSE_IN_A_FAKE_TAIL = 0.25
_ROUNDING = 1e-6


def choose_cuts(cache: Cache, count: int) -> Ints:
    """Take one cut from each speaker before a second from any."""
    shuffled = cache.cuts.iloc[rng_for("audit").permutation(len(cache.cuts))]
    shuffled = shuffled[shuffled["frames"] > GRACE_FRAMES]
    return np.sort(shuffled.groupby("speaker").cumcount().sort_values(kind="stable").index[:count])


def endpoint_pauses(cache: Cache, chosen: Ints) -> tuple[pd.DataFrame, Ints, float]:
    """Return the pauses to score, the cache's row for each one's queries (−1 where not asked), and the time-out.

    A final pause has an infinite `length`. Only turns whose tail outlasts the time-out are taken.
    """
    cuts = cache.cuts[_TIMED].iloc[chosen].reset_index(names="number")
    tails = cuts["end"] - cuts["turn_end"] + _ROUNDING
    timeout = min(int(100 * np.quantile(tails, 1 - _TAILS_LONG_ENOUGH, method="lower")) / 100, LONGEST_TIMEOUT)
    cuts = cuts[tails >= timeout]
    inner = cache.pauses.rename(columns={"start": "begins", "end": "stops"}).merge(cuts, on="cut")
    inner = inner.assign(length=(inner["stops"] - inner["begins"]).round(6))
    pauses = pd.concat([inner[inner["length"] >= DELAYS[0]], cuts.assign(begins=cuts["turn_end"], length=np.inf)])
    pauses = pauses.sort_values(["number", "begins"], ignore_index=True)

    times = (pauses["begins"] - pauses["start"]).to_numpy()[:, None] + DELAYS
    asked = (pauses["length"].to_numpy()[:, None] > DELAYS) & (timeout > DELAYS)
    frames = np.vectorize(frame_known_at, otypes=[int])(times)
    rows = np.where(asked, cache.offsets[pauses["number"]][:, None] + frames, -1)
    return pauses[["cut", "number", "speaker", "length"]], rows, timeout


def prefix_cuts(cache: Cache, rows: Ints) -> pd.DataFrame:
    """Give each row a cut of its own, which stops where a live system would have got to."""
    rows = np.unique(rows)
    owner = np.searchsorted(cache.offsets, rows, side="right") - 1
    cuts, frames = cache.cuts.iloc[owner].reset_index(drop=True), rows - cache.offsets[owner]
    ends = (cuts["start"] + [seconds_needed(frame) for frame in frames]).round(3)
    return cuts.assign(cut=cuts["cut"] + "@" + frames.astype(str), end=ends, frames=1, row=rows, text="")


def placebo_cuts(cache: Cache, chosen: Ints) -> pd.DataFrame:
    """Mark a boundary in mid-speech, and keep as long a tail of continuing speech as the real end had of silence."""
    pauses = {cut: own[["start", "end"]].to_numpy() for cut, own in cache.pauses.groupby("cut")}
    collar = (int(MAIN_COLLAR) + 1) / FRAME_RATE
    rows = []
    for cut in cache.cuts.iloc[chosen].drop(columns="frames").to_dict("records"):
        tail = cut["end"] - cut["turn_end"]
        # It needs negatives before it, and its own collar and tail must stay clear of the real end's collar.
        earliest = cut["start"] + collar + 2 * GUARD_FRAMES / FRAME_RATE
        times = np.arange(earliest, cut["turn_end"] - collar - max(tail, collar), 0.01)[:, None]
        starts, ends = pauses.get(cut["cut"], np.empty((0, 2))).T
        silent = (np.minimum(ends, times + tail) - np.maximum(starts, times)).clip(min=0).sum(axis=1)
        in_speech = ~((starts <= times) & (times < ends)).any(axis=1) & (silent <= _MOST_PAUSE_IN_A_FAKE_TAIL * tail)
        if in_speech.any():
            boundary = round(rng_for("placebo", cut["cut"]).choice(times[in_speech, 0]), 3)
            rows.append(cut | {"turn_end": boundary, "end": round(boundary + tail, 3), "text": ""})
    return pd.DataFrame(rows)
