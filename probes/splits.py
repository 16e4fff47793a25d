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

_DEALS = 50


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


def deal_by_class(counts: Ints, usable: Bools, rng: Generator) -> Ints:
    """Deal so that every quarter has its share of each class. `counts` is (speakers, classes).

    Speakers go round the quarters in turn, from those who have the rarest class on. The evenest of some deals is kept.
    """
    present = np.flatnonzero(usable)
    holders, shares = (counts > 0).sum(axis=0), counts[present] / np.maximum(counts.sum(axis=0), 1)
    rarest = np.where(shares > 0, np.argsort(np.argsort(holders)), len(holders)).min(axis=1)
    orders = (np.lexsort((rng.random(len(present)), rarest)) for _ in range(_DEALS))
    best = max(orders, key=lambda order: min(shares[order[first::QUARTERS]].sum(0).min() for first in range(QUARTERS)))
    quarters = np.full(len(usable), UNUSED)
    quarters[present[best]] = np.arange(len(present)) % QUARTERS
    return quarters


def deal_units(counts: Ints, usable: Bools, units: Ints, seed: int) -> Ints:
    """Deal the speakers of a unit into one quarter, if there are enough units for each quarter to have two speakers.

    `counts` has each speaker's frames; or to deal by class, a row of their frames in each.
    """
    deal = deal_quarters if counts.ndim == 1 else deal_by_class
    by_unit = np.zeros((units.max() + 1, *counts.shape[1:]), int)
    np.add.at(by_unit, units[usable], counts[usable])
    has_frames = by_unit.reshape(len(by_unit), -1).sum(axis=1) > 0
    quarters = np.where(usable, deal(by_unit, has_frames, rng_for(seed, "quarters"))[units], UNUSED)
    if has_frames.sum() >= FEWEST_UNITS and np.bincount(quarters[usable]).min() >= 2:
        return quarters
    return deal(counts, usable, rng_for(seed, "quarters"))


def split_for(quarters: Ints, rotation: int) -> Split:
    report, select = quarters == rotation, quarters == (rotation + 1) % QUARTERS
    return Split(fit=(quarters != UNUSED) & ~report & ~select, select=select, report=report)
