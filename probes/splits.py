"""Splits by speaker, never across: half of the frames to fit, a quarter to select and a quarter to report."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from turnprobe.extract.frames import Bools, Ints, rng_for
from turnprobe.probes.units import FEWEST_UNITS

FEWEST_SPEAKERS = 8
FEWEST_CUTS = 50
QUARTERS = 4
UNUSED = -1


@dataclass(frozen=True)
class Split:
    """Which speakers have each role."""

    fit: Bools
    select: Bools
    report: Bools


def too_small(speakers: int, cuts: int) -> str | None:
    """Say why a corpus of this size gives no answer, if it does not."""
    if speakers >= FEWEST_SPEAKERS and cuts >= FEWEST_CUTS:
        return None
    return (
        f"The corpus is too small: it has {cuts} cuts by {speakers} usable speakers, and splitting by speaker takes "
        f"at least {FEWEST_CUTS} cuts by {FEWEST_SPEAKERS}. Extract more recordings."
    )


def deal_quarters(frames_by_speaker: Ints, usable: Bools, rng: Generator) -> Ints:
    """Give each usable speaker a quarter, and the others UNUSED.

    Speakers are drawn four at a time and the largest goes to the lightest quarter, which evens out both
    speakers and frames.
    """
    quarters = np.full(len(usable), UNUSED)
    load = np.zeros(QUARTERS)
    drawn = rng.permutation(np.flatnonzero(usable))
    for hand in np.split(drawn, range(QUARTERS, len(drawn), QUARTERS)):
        largest_first = hand[np.argsort(-frames_by_speaker[hand], kind="stable")]
        lightest_first = np.argsort(load, kind="stable")[: len(hand)]
        quarters[largest_first] = lightest_first
        load[lightest_first] += frames_by_speaker[largest_first]
    return quarters


def deal_units(frames_by_speaker: Ints, usable: Bools, units: Ints, seed: int) -> Ints:
    """Deal the speakers of a unit into one quarter, if there are enough units for each quarter to have two speakers."""
    frames_by_unit = np.bincount(units, frames_by_speaker * usable).astype(int)
    by_unit = deal_quarters(frames_by_unit, frames_by_unit > 0, rng_for(seed, "quarters"))
    quarters = np.where(usable, by_unit[units], UNUSED)
    if np.count_nonzero(frames_by_unit) >= FEWEST_UNITS and np.bincount(quarters[usable]).min() >= 2:
        return quarters
    return deal_quarters(frames_by_speaker, usable, rng_for(seed, "quarters"))


def split_for(quarters: Ints, rotation: int) -> Split:
    report, select = quarters == rotation, quarters == (rotation + 1) % QUARTERS
    return Split(fit=(quarters != UNUSED) & ~report & ~select, select=select, report=report)
