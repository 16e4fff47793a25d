"""What a simulated cue is really worth, found by scikit-learn on one very large corpus."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import SplineTransformer

from tests.support.simulation import simulate
from turnprobe.extract.frames import DROPPED, Floats, rng_for
from turnprobe.probes.controls import shifted_rows

_SPEAKERS = 4000
_CLOSE_ENOUGH = 0.03


@dataclass(frozen=True)
class Truth:
    strength: float
    gain: float
    gain_corrected: float


def plant(cue: str, bits: float) -> Truth:
    """Find the strength at which a smooth function of the cue's column adds this much to layer and clock."""
    corpus = simulate(_SPEAKERS, rng_for("truth"))
    labels = corpus.frames.target.labels
    kept = labels != DROPPED
    weights = 1 / np.bincount(labels[kept])[labels[kept]]
    given = np.hstack([corpus.layer, _spline(np.log1p(corpus.frames.position)[:, None])])

    def cross_entropy(*added: Floats) -> float:
        features = np.hstack([given, *map(_spline, added)])[kept]
        model = LogisticRegression(solver="newton-cholesky", class_weight="balanced").fit(features, labels[kept])
        return log_loss(labels[kept], model.predict_proba(features), sample_weight=weights) / np.log(2)

    alone, strength, power = cross_entropy(), 0.5, 4 if cue == "rise-or-fall" else 2.5
    while True:
        column = corpus.added(cue, rng_for("truth", cue), strength)
        gain = alone - cross_entropy(column)
        if abs(gain / bits - 1) < _CLOSE_ENOUGH:
            break
        strength *= (bits / gain) ** (1 / power)
    # The control rolls what is left of the column once all that moves with layer and clock inside a cut is taken out.
    within = [values - pd.DataFrame(values).groupby(corpus.frames.cut).transform("mean") for values in (given, column)]
    left = column - given @ Ridge().fit(*within).coef_.reshape(-1, 1)
    shifted = alone - cross_entropy(left[shifted_rows(corpus.frames.cut_lengths, rng_for("truth", "shift"))])
    return Truth(strength, gain, gain - shifted)


def _spline(column: Floats) -> Floats:
    return SplineTransformer(n_knots=5, knots="quantile", extrapolation="linear").fit_transform(column)
