"""The hierarchical Poisson bootstrap: seeds, then speakers, then utterances, the same for every condition."""

from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import special

from turnprobe.extract.frames import Floats, Ints

DRAWS = 100_000

_LEVELS = 1 << 16
_MOST_COPIES = 15  # of one speaker in a draw; more has a chance under 1e-13
_WEIGHTS_AT_ONCE = 1 << 17  # few enough to stay in cache


def resampled_sums(
    values: Floats | Ints, speakers: Ints, rng: Generator, draws: int = DRAWS, crossed: Ints | None = None
) -> Floats:
    """Sum `values` (utterances, columns) under each draw's weights. Row 0 of the result is the plain sum.

    Each copy of a drawn speaker gives their utterances Poisson(1) weights, so m copies give Poisson(m).
    `crossed` numbers a second kind of group, which is resampled too. An utterance in none has −1.
    """
    sizes = np.bincount(np.unique(speakers, return_inverse=True)[1])
    order = np.argsort(speakers, kind="stable")
    ordered = values[order].astype(np.float32)
    count, step = len(sizes), max(_WEIGHTS_AT_ONCE // len(values), 1)
    sums = np.empty((1 + draws, values.shape[1]))
    sums[0] = values.sum(axis=0)
    for first in range(1, 1 + draws, step):
        rows = min(step, 1 + draws - first)
        luck = rng.bit_generator.random_raw(-(-rows * len(values) // 4)).view(np.uint16)[: rows * len(values)]
        if 1 < count < len(values):  # Otherwise the speakers say nothing that the utterances do not.
            copies = np.minimum(_copies(rows, count, rng).ravel(), _MOST_COPIES)
            places = np.repeat(copies * _LEVELS, np.tile(sizes, rows))
            places += luck
        else:
            places = luck.astype(np.intp) + _LEVELS
        weights = _poisson_quantiles().take(places, mode="wrap").astype(np.float32).reshape(rows, -1)
        if crossed is not None and crossed.max() > 0:
            weights *= np.column_stack([_copies(rows, crossed.max() + 1, rng), np.ones(rows)])[:, crossed[order]]
        sums[first : first + rows] = weights @ ordered
    return sums


def _copies(draws: int, groups: int, rng: Generator) -> Ints:
    """Return (draws, groups): how often each draw takes each group."""
    drawn = rng.integers(groups, size=(draws, groups)) + groups * np.arange(draws)[:, None]
    return np.bincount(drawn.ravel(), minlength=draws * groups).reshape(draws, groups)


@cache
def _poisson_quantiles() -> Ints:
    """Return a table of Poisson(m) at 65,536 even steps of chance, for each m. Looking up is many times quicker."""
    steps = (np.arange(_LEVELS) + 0.5) / _LEVELS
    cumulative = (special.pdtr(np.arange(64), copies) for copies in range(_MOST_COPIES + 1))
    return np.concatenate([np.searchsorted(shares, steps) for shares in cumulative]).astype(np.uint8)


def over_seeds(by_seed: Floats, speakers: int, protocol: str, rng: Generator) -> Floats:
    """Turn (1 + draws, seeds) of a figure into (1 + draws,) of its mean, with the seeds' own share of doubt.

    Resampling a few seeds or speakers gives too narrow an interval, so `strict` uses Student's t for both.
    """
    draws, seeds = len(by_seed) - 1, by_seed.shape[1]
    value = by_seed[0].mean()
    if protocol == "paper":
        drawn = np.take_along_axis(by_seed[1:], rng.integers(seeds, size=(draws, seeds)), axis=1).mean(axis=1)
        return np.concatenate([[value], drawn])
    departures = by_seed[1:].mean(axis=1) - value
    if speakers > 1:
        departures *= np.sqrt(speakers / rng.chisquare(speakers - 1, draws))
    if seeds > 1:
        departures += rng.standard_t(seeds - 1, draws) * by_seed[0].std(ddof=1) / np.sqrt(seeds)
    return value + np.concatenate([[0], departures])


def p_value(draws: Floats) -> float:
    """Test against 0, on both sides."""
    defined = draws[1:][np.isfinite(draws[1:])]
    return float(min(2 * (1 + min((defined <= 0).sum(), (defined >= 0).sum())) / (1 + len(defined)), 1))
