"""Standardising in place: at 30,000 × 768, scikit-learn's scaler takes as long as a fit."""

from dataclasses import dataclass

import numpy as np

from turnprobe.extract.frames import Floats


@dataclass(frozen=True)
class Scale:
    mean: Floats
    factor: Floats

    def apply(self, values: Floats) -> Floats:
        values -= self.mean
        values *= self.factor
        return values


def standardise(values: Floats) -> Scale:
    """Give each column of `values` zero mean and unit variance, in place. A constant column is only centred."""
    mean = values.mean(axis=0, dtype=np.float64).astype(values.dtype)
    values -= mean
    deviation = np.sqrt(np.einsum("nd,nd->d", values, values, dtype=np.float64) / len(values))
    varies = deviation > np.finfo(values.dtype).eps * np.abs(mean) + np.finfo(values.dtype).tiny
    factor = (1 / np.where(varies, deviation, 1)).astype(values.dtype)
    values *= factor
    return Scale(mean, factor)
