"""Similarity: each layer against the prosody bank, and against every other layer."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, combinations_with_replacement

import numpy as np
import pandas as pd

from turnprobe.analysis.similarity import MEASURES, Representation, similarities
from turnprobe.extract.frames import Ints, rng_for
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.sources import PROSODY, Source
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.design import Design
from turnprobe.probes.scaling import standardise

MOST_FIT_FRAMES, MOST_REPORTED_FRAMES = 12_000, 6_000
PAIR_COLUMNS = ["stream_a", "layer_a", "stream_b", "layer_b"]

Pair = tuple[Source, Source]


def wanted(study: Study, request: Request) -> Iterator[Key]:
    """Each pair of streams is a result, so that another encoder leaves the finished pairs alone."""
    study.cache.require_finished(PROSODY.stream, PROSODY.layer)
    by_stream: dict[str, list[Source]] = {}
    for layer in (*sorted(request.layers, key=study.place), PROSODY):
        by_stream.setdefault(layer.stream, []).append(layer)
    for first, second in combinations_with_replacement(by_stream.values(), 2):
        if len(layers := list(dict.fromkeys(first + second))) > 1:
            columns = {"_layers": " ".join(layer.label for layer in layers)}
            yield study.key(
                "similarity", columns, layers, study.place(first[0]) + study.place(second[0]), study.every_frame
            )


def jobs(study: Study, keys: Sequence[Key]) -> Iterator[Job]:
    for key in keys:
        declared = Declared(study, key)
        layers = [Source.parse(study.cache, label) for label in key.columns["_layers"].split()]
        is_one_stream = layers[0].stream == layers[-1].stream
        pairs = [(a, b) for a, b in combinations(layers, 2) if is_one_stream or a.stream != b.stream]
        widest = max(map(study.dims_of, layers))
        loaded_bytes = study.dims_of(*layers) * (4 * (MOST_FIT_FRAMES + MOST_REPORTED_FRAMES) + 16 * widest)
        steps, step_bytes = [partial(_compare, declared, pair) for pair in pairs], 32 * widest * MOST_FIT_FRAMES
        yield Job(partial(_load, declared, layers), steps, partial(_finish, key), loaded_bytes, step_bytes, effort=0.3)


def in_order(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    """Keep each pair once, in an order that does not depend on which commands made it."""

    def place(pair: tuple[str, ...]) -> list[str | int]:
        first, second = study.place(Source.of_layer(*pair[:2])), study.place(Source.of_layer(*pair[2:]))
        return [*first[:2], *second[:2], first[2], second[2]]

    table = table.drop_duplicates([*PAIR_COLUMNS, "measure"])
    places = list(map(place, table[PAIR_COLUMNS].itertuples(index=False, name=None)))
    return table.iloc[sorted(range(len(table)), key=places.__getitem__)].reset_index(drop=True)


def _rows(design: Design) -> tuple[Ints, Ints]:
    split = design.splits[0]
    return design.sampled_rows(split.fit, MOST_FIT_FRAMES), design.sampled_rows(split.report, MOST_REPORTED_FRAMES)


def _load(declared: Declared, layers: list[Source]) -> dict[Source, Representation]:
    loaded, both_rows = {}, _rows(declared.design)
    for layer in layers:
        fit, held_out = (declared.on_disk(layer)[rows] for rows in both_rows)
        if layer == PROSODY:  # Its units differ, and CKA would see only the features in hertz.
            standardise(fit).apply(held_out)
        loaded[layer] = Representation.of(fit, held_out)
    return loaded


def _compare(declared: Declared, pair: Pair, loaded: dict[Source, Representation]) -> pd.DataFrame:
    design, (a, b) = declared.design, pair
    cuts = design.frames.cut[_rows(design)[1]]
    shuffled_cuts = np.argsort(rng_for(design.seed, "floor").permutation(cuts.max() + 1)[cuts], kind="stable")
    found = similarities(loaded[a], loaded[b], [slice(None), shuffled_cuts])
    rows = [
        (a.stream, a.layer, b.stream, b.layer, measure + suffix, getattr(result, measure))
        for suffix, result in zip(("", "_floor"), found, strict=True)
        for measure in MEASURES
    ]
    return pd.DataFrame(rows, columns=[*PAIR_COLUMNS, "measure", "value"])


def _finish(key: Key, results: list[pd.DataFrame]) -> Made:
    return [(key, {"similarity": pd.concat(results, ignore_index=True)})]
