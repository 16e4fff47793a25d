"""Reconstruction: how much of each prosody feature a layer still holds."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from turnprobe.analysis.metrics import r_squared
from turnprobe.extract.frames import Floats, Ints, Rows
from turnprobe.extract.prosody.names import COLUMNS, FAMILIES, FEATURES
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.sources import FBANK, PROSODY, Source
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.request import Request, last_layers
from turnprobe.pipelines.study.scoring import Panel
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.reconstruction import MOST_FIT_FRAMES, WIDE_WINDOW, WINDOW, reconstruct

_ENERGY = "broadband_energy"


def plan(study: Study, request: Request) -> list[Job]:
    targets = [PROSODY, *[FBANK] * study.cache.holds("fbank")]
    wide = request.closer_look("", last_layers(request.layers))
    jobs = []
    for layer, window in [(layer, WIDE_WINDOW) for layer in wide] + [(layer, WINDOW) for layer in request.layers]:
        names = {"encoder": layer.stream, "layer": layer.layer, "window": str(window)}
        key = study.key("reconstruction", [layer, *targets], [*study.place(layer), window], **names)
        if not study.parts.has(key):
            columns = window * study.dims_of(layer)
            step_bytes = 4 * columns * (1.5 * MOST_FIT_FRAMES + 3 * columns)
            load, step = partial(_load, study, layer), partial(_score, study, window)
            jobs.append(Job(load, [step], partial(_finish, key), study.size_of(layer, *targets), step_bytes))
    return jobs


@dataclass(frozen=True)
class _Targets:
    """The bank's features and the mean of fbank, at whatever frames are asked for."""

    bank: Rows
    fbank: Rows | None

    def __call__(self, rows: Ints) -> Floats:
        energy = [] if self.fbank is None else [self.fbank[rows].mean(axis=1, keepdims=True)]
        return np.hstack([self.bank[rows], *energy])


def _load(study: Study, layer: Source) -> tuple[Rows, _Targets]:
    means = replace(PROSODY, columns=tuple(COLUMNS.index(f"{feature}.mean") for feature in FEATURES))
    fbank = FBANK.open(study.cache) if study.cache.holds("fbank") else None
    return layer.open(study.cache), _Targets(means.open(study.cache), fbank)


def _score(study: Study, window: int, loaded: tuple[Rows, _Targets]) -> pd.DataFrame:
    states, targets_at = loaded
    panel = Panel(study.design, study.design.scored_closely(study.design.splits[0]))
    result, targets = reconstruct(states, targets_at, study.design, window), targets_at(panel.rows)
    rows = []
    for regressor, predictions in result.predictions.items():
        scores = r_squared(targets, predictions, result.fit_mean, panel.speakers, panel.draws)
        draws = dict(zip((*FEATURES, _ENERGY), scores.T, strict=False))
        for name, members in (FAMILIES | {"median": FEATURES}).items():
            draws[name] = pd.DataFrame({feature: draws[feature] for feature in members}).median(axis=1).to_numpy()
        rows += [{"regressor": regressor, "feature": name} | panel.interval(own) for name, own in draws.items()]
    return pd.DataFrame(rows).rename(columns={"value": "r2"})


def _finish(key: Key, results: list[pd.DataFrame]) -> Made:
    return [(key, {"reconstruction": results[0]})]
