"""Predicting features from a layer's current frame and those just before it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from turnprobe.extract.frames import Floats, Ints, Rows, rng_for
from turnprobe.probes.design import Design
from turnprobe.probes.estimators.mlp import MLPRegressionProbe
from turnprobe.probes.estimators.ridge import RidgeProbe
from turnprobe.probes.inputs import chunks
from turnprobe.probes.layout import Frames
from turnprobe.probes.scaling import standardise

WINDOW, WIDE_WINDOW = 5, 11
MOST_FIT_FRAMES = 20_000


@dataclass(frozen=True)
class Reconstruction:
    predictions: dict[str, Floats]  # by regressor, at the reported frames of the first split
    fit_mean: Floats


def windowed(states: Rows, frames: Frames, rows: Ints, window: int) -> Floats:
    """Return (rows, window × dims). Where a window would pass a cut's start, it repeats the cut's first frame."""
    back = np.minimum(np.arange(window), frames.position[rows, None])
    return states[rows[:, None] - back].reshape(len(rows), -1)


def reconstruct(states: Rows, targets_at: Callable[[Ints], Floats], design: Design, window: int) -> Reconstruction:
    frames, split = design.frames, design.splits[0]
    rows = design.sampled_rows(split.fit, MOST_FIT_FRAMES)
    inputs, targets = windowed(states, frames, rows, window), targets_at(rows)
    scale = standardise(inputs)
    seed = int(rng_for(design.seed, "mlp").integers(2**31))
    regressors: dict[str, MLPRegressionProbe | RidgeProbe] = {
        "mlp": MLPRegressionProbe(random_state=seed),
        "ridge": RidgeProbe(copy_X=False),
    }
    for regressor in regressors.values():
        regressor.fit(inputs, targets, groups=frames.speaker[rows])
    del inputs

    predictions: dict[str, list[Floats]] = {"ridge": [], "mlp": []}
    for chunk in chunks(design.scored_closely(split)):
        inputs = scale.apply(windowed(states, frames, chunk, window))
        for name, regressor in regressors.items():
            predictions[name].append(regressor.predict(inputs))
    fit_mean = targets.mean(axis=0, dtype=np.float64)
    return Reconstruction({name: np.vstack(blocks) for name, blocks in predictions.items()}, fit_mean)
