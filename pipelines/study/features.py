"""The scan: each feature added by itself, with its own time shifts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from turnprobe.analysis.feature_tests import feature_rows, scan_scorer, with_false_discovery_rate
from turnprobe.analysis.gains import Scores
from turnprobe.extract.frames import Floats, Ints
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.console import say
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.curve import comparison_job, comparison_key, sources_of
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.fitting import Loaded, inputs_for
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import Comparison, scan_logits

Scan = list[list[Comparison[Floats]]]  # of one split: batches of features

_MOST_FEATURES_UNASKED = 128
_EFFORT = 0.3  # It fits no MLP, and its fits share their work.


def wanted(study: Study, request: Request) -> Iterator[Key]:
    detectors = ("features" in request.only and request.detectors) or ["logistic"]
    collars = request.collars or dict.fromkeys([request.all_collars[0], request.all_collars[-1]])
    for added in few_enough(study, request, "features"):
        for layer in request.closer_look("features", request.layers_for(added)):
            for reading, detector, collar in product(study.readings_of(layer, added), detectors, collars):
                if reading.has_collar(collar):
                    yield comparison_key(study, "features", reading, layer, added, detector, collar)


def jobs(study: Study, keys: Sequence[Key]) -> Iterator[Job]:
    for key in keys:
        declared, features = Declared(study, key), sources_of(study, key)[1].features(study.cache)
        steps = [partial(_fit, declared, list(features.values()), split) for split in study.splits]
        yield comparison_job(study, declared, steps, partial(_finish, declared, list(features)), _EFFORT)


def few_enough(study: Study, request: Request, part: str) -> list[Source]:
    """Return the added streams to go through feature by feature. An encoder's hundreds of columns must be asked for."""
    kept = []
    for added in request.added:
        if (count := len(added.features(study.cache))) <= _MOST_FEATURES_UNASKED or part in request.only:
            kept.append(added)
        else:
            say(f"Leaving out {part} for {added.label}, which has {count} columns. --only {part} runs it all the same.")
    return kept


def _fit(declared: Declared, features: list[Ints], split: int, loaded: Loaded) -> Scan:
    columns = declared.key.columns
    return scan_logits(inputs_for(declared.design, split, loaded), columns["detector"], columns["collar"], features)


def _finish(declared: Declared, names: list[str], by_split: list[Scan]) -> Made:
    design = declared.design
    scored = ScoredFrames(design, np.concatenate([design.scored_closely(split) for split in design.splits]))
    return [(declared.key, {"features": scan_table(scored, declared.key.columns["collar"], names, by_split)})]


def scan_table(scored: ScoredFrames, collar: str, names: list[str], by_split: list[Scan]) -> pd.DataFrame:
    scorer, rows = scan_scorer(scored.labels(collar), scored.bootstrap), []
    for metric in scored.metrics[:2]:  # It sets no thresholds.
        scores = dict(zip(names, _each_feature(metric, getattr(scorer, metric), by_split), strict=True))
        rows += feature_rows(scores, scored.bootstrap, scored.random_frames)
    return with_false_discovery_rate(pd.DataFrame(rows))


def _each_feature(metric: str, score: Callable[[Floats], Floats], by_split: list[Scan]) -> Iterator[Scores]:
    for batch in zip(*by_split, strict=True):
        alone = None
        for feature in zip(*batch, strict=True):
            logits = Comparison.combine(feature, np.hstack)
            alone = score(logits.alone) if alone is None else alone
            yield Scores(metric, alone, joint=score(logits.joint), shifted=[score(shift) for shift in logits.shifted])
