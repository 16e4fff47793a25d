"""Similarity: each layer against the prosody bank, and against every other layer."""

from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from turnprobe.analysis.similarity import MEASURES, View, similarities
from turnprobe.extract.cache.lazy_rows import LazyRows
from turnprobe.extract.frames import Ints, rng_for
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.sources import PROSODY, Source
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.scaling import standardise

MOST_FIT_FRAMES, MOST_REPORTED_FRAMES = 12_000, 6_000


Pair = tuple[Source, Source]


def plan(study: Study, request: Request) -> list[Job]:
    """Plan a job for each pair of streams, so that another encoder leaves the finished pairs alone."""
    by_stream: dict[str, list[Source]] = {}
    for layer in (*sorted(request.layers, key=study.place), PROSODY):
        by_stream.setdefault(layer.stream, []).append(layer)
    jobs = []
    for first, second in combinations_with_replacement(by_stream.values(), 2):
        pairs = [(a, b) for place, a in enumerate(first) for b in (second[place + 1 :] if first is second else second)]
        layers = list(dict.fromkeys(first + second))
        order = study.place(first[0]) + study.place(second[0])
        key = study.key("similarity", layers, order, _layers=" ".join(layer.label for layer in layers))
        if pairs and not study.parts.has(key):
            steps = [partial(_compare, study, pair) for pair in pairs]
            widest = max(map(study.dims_of, layers))
            loaded_bytes = study.dims_of(*layers) * (4 * (MOST_FIT_FRAMES + MOST_REPORTED_FRAMES) + 16 * widest)
            step_bytes = 32 * widest * MOST_FIT_FRAMES
            jobs.append(Job(partial(_load, study, layers), steps, partial(_finish, key), loaded_bytes, step_bytes))
    return jobs


def _rows(study: Study) -> tuple[Ints, Ints]:
    design, split = study.design, study.design.splits[0]
    return design.sampled_rows(split.fit, MOST_FIT_FRAMES), design.sampled_rows(split.report, MOST_REPORTED_FRAMES)


def _load(study: Study, layers: list[Source]) -> dict[Source, View]:
    rows = _rows(study)

    def view(layer: Source) -> View:
        fit, held_out = (LazyRows(study.cache.stored(layer.stream, layer.layer))[own] for own in rows)
        if layer == PROSODY:  # Its units differ, and CKA would see only the features in hertz.
            standardise(fit).apply(held_out)
        return View.of(fit, held_out)

    return {layer: view(layer) for layer in layers}


def _compare(study: Study, pair: Pair, views: dict[Source, View]) -> pd.DataFrame:
    cuts = study.design.frames.cut[_rows(study)[1]]
    shuffled_cuts = np.argsort(rng_for(study.seed, "floor").permutation(cuts.max() + 1)[cuts], kind="stable")
    a, b = pair
    found = similarities(views[a], views[b], [slice(None), shuffled_cuts])
    rows = [
        (a.stream, a.layer, b.stream, b.layer, measure + suffix, getattr(result, measure))
        for suffix, result in zip(("", "_floor"), found, strict=True)
        for measure in MEASURES
    ]
    return pd.DataFrame(rows, columns=["stream_a", "layer_a", "stream_b", "layer_b", "measure", "value"])


def _finish(key: Key, results: list[pd.DataFrame]) -> Made:
    return [(key, {"similarity": pd.concat(results, ignore_index=True)})]
