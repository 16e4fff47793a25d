"""Reconstruction: how much of each prosody feature a layer still holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from turnprobe.analysis.metrics import r_squared, with_medians
from turnprobe.extract.frames import Floats, Ints, Rows
from turnprobe.extract.prosody.names import COLUMNS, FAMILIES, FEATURES
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.sources import FBANK, PROSODY, Source
from turnprobe.pipelines.run.state import stream_input
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.request import Request, last_layers
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.reconstruction import MOST_FIT_FRAMES, WIDE_WINDOW, WINDOW, reconstruct

_ENERGY = "broadband_energy"
_FEATURE_MEANS = replace(PROSODY, columns=tuple(COLUMNS.index(f"{feature}.mean") for feature in FEATURES))


def wanted(study: Study, request: Request) -> Iterator[Key]:
    study.cache.require_finished(PROSODY.stream, PROSODY.layer)
    targets = [PROSODY, FBANK] if FBANK.stream in study.state.streams else [PROSODY]
    for window, layers in (
        (WIDE_WINDOW, request.closer_look("", last_layers(request.layers))),
        (WINDOW, request.layers),
    ):
        for layer in layers:
            columns = {"encoder": layer.stream, "layer": layer.layer, "window": str(window)}
            yield study.key(
                "reconstruction", columns, [layer, *targets], [*study.place(layer), window], study.every_frame
            )


def jobs(study: Study, keys: Sequence[Key]) -> Iterator[Job]:
    for key in keys:
        declared, layer = Declared(study, key), Source.of_layer(key.columns["encoder"], key.columns["layer"])
        fbank = [FBANK] if stream_input(FBANK.stream) in key.reads else []
        columns = int(key.columns["window"]) * study.dims_of(layer)
        sizes = study.size_of(layer, PROSODY, *fbank), 4 * columns * (1.5 * MOST_FIT_FRAMES + 3 * columns)
        load = partial(_load, declared, layer, fbank)
        yield Job(load, [partial(_score, declared)], partial(_finish, key), *sizes, effort=2.0)


@dataclass(frozen=True)
class _Targets:
    """The bank's features and the mean of any fbank, at whatever frames are asked for."""

    bank: Rows
    fbank: list[Rows]

    def __call__(self, rows: Ints) -> Floats:
        return np.hstack([self.bank[rows], *(mels[rows].mean(axis=1, keepdims=True) for mels in self.fbank)])


def _load(declared: Declared, layer: Source, fbank: list[Source]) -> tuple[Rows, _Targets]:
    return declared.frames(layer), _Targets(declared.frames(_FEATURE_MEANS), list(map(declared.frames, fbank)))


def _score(declared: Declared, loaded: tuple[Rows, _Targets]) -> pd.DataFrame:
    (states, targets_at), design = loaded, declared.design
    scored = ScoredFrames(design, design.scored_closely(design.splits[0]))
    result = reconstruct(states, targets_at, design, int(declared.key.columns["window"]))
    targets, bootstrap, rows = targets_at(scored.rows), scored.bootstrap, []
    for regressor, predictions in result.predictions.items():
        scores = r_squared(targets, predictions, result.fit_mean, bootstrap.speakers, bootstrap.draws)
        by_feature = dict(zip((*FEATURES, _ENERGY), scores.T, strict=False))
        for name, draws in with_medians(by_feature, FAMILIES | {"median": FEATURES}).items():
            rows.append({"regressor": regressor, "feature": name} | bootstrap.interval(draws))
    return pd.DataFrame(rows).rename(columns={"value": "r2"})


def _finish(key: Key, results: list[pd.DataFrame]) -> Made:
    return [(key, {"reconstruction": results[0]})]
