"""Mean CCA, PWCCA and linear CKA. Directions are fitted on some frames, and their agreement is measured on others."""

from dataclasses import dataclass

import numpy as np

from turnprobe.extract.frames import Floats, Ints

MEASURES = ("mean_cca", "pwcca", "cka")

# LayerNorm leaves a direction that holds only rounding error, which whitening would raise to full size.
_NULL_SHARE = 1e-6


@dataclass(frozen=True)
class Representation:
    """One representation at the fit frames and the held-out ones, with what every pairing of it needs."""

    fit: Floats
    held_out: Floats
    whitener: Floats  # (dims, rank)
    loadings: Floats  # each column's covariance with each whitened direction
    self_alignment: float  # CKA's normaliser

    @classmethod
    def of(cls, fit: Floats, held_out: Floats) -> "Representation":
        centred, centred_held_out = _centred(fit), _centred(held_out)
        covariance = centred.T @ centred / len(fit)
        deviation = np.sqrt(np.diag(covariance))
        factor = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 1e-12 * deviation.max())
        variances, directions = np.linalg.eigh(covariance * np.outer(factor, factor))
        kept = variances > _NULL_SHARE * variances[-1]
        whitener = factor[:, None] * directions[:, kept] / np.sqrt(variances[kept])
        alignment = float(np.linalg.norm(centred_held_out.T @ centred_held_out))
        return cls(fit, held_out, whitener, covariance @ whitener, alignment)


@dataclass(frozen=True)
class Similarity:
    correlations: Floats  # of each canonical pair, on the held-out frames
    mean_cca: float
    pwcca: float  # weighted by how much of the first representation each pair accounts for
    cka: float


def similarities(a: Representation, b: Representation, orders: list[Ints | slice]) -> list[Similarity]:
    """Measure with `b`'s held-out frames in each of `orders`: as they are, and shuffled for the chance floor."""
    cross = a.whitener.T @ (_centred(a.fit).T @ _centred(b.fit)) @ b.whitener
    if not cross.size:
        return [Similarity(np.zeros(0), np.nan, np.nan, np.nan)] * len(orders)
    left, _, right = np.linalg.svd(cross, full_matrices=False)
    importance = np.abs(a.loadings @ left).sum(axis=0)
    held_a, held_b = _centred(a.held_out), _centred(b.held_out)
    variates_a, variates_b = _unit_columns(held_a @ (a.whitener @ left)), _unit_columns(held_b @ (b.whitener @ right.T))
    normaliser = a.self_alignment * b.self_alignment or np.nan

    results = []
    for order in orders:
        correlations = np.einsum("nk,nk->k", variates_a, variates_b[order])
        alignment = np.square(held_a.T @ held_b[order]).sum()
        pwcca = float(np.average(correlations, weights=importance))
        results.append(Similarity(correlations, float(correlations.mean()), pwcca, float(alignment / normaliser)))
    return results


def _centred(values: Floats) -> Floats:
    widened = values.astype(np.float64)
    widened -= widened.mean(axis=0)
    return widened


def _unit_columns(values: Floats) -> Floats:
    return values / np.maximum(np.linalg.norm(values, axis=0), np.finfo(np.float64).tiny)
