"""Selection: choose a few features on the select speakers, then refit them on speakers who had no say."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from turnprobe.analysis.agreement import consensus, jaccard_table
from turnprobe.analysis.tables import Tables
from turnprobe.extract.frames import Ints, rng_for
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.curve import comparison_job, comparison_key, sources_of
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.features import few_enough
from turnprobe.pipelines.study.fitting import Loaded, inputs_for
from turnprobe.pipelines.study.readings import OFFLINE
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import FittedDetectors, compare, make_detector, reported_answers
from turnprobe.probes.selectors import CHOSEN, MOST_FRAMES, SELECTORS, Candidates


def wanted(study: Study, request: Request) -> Iterator[Key]:
    collar = study.design.collar
    for added in few_enough(study, request, "selection"):
        for layer in request.closer_look("selection", request.layers_for(added)):
            yield comparison_key(study, "selection", study.reading(OFFLINE), layer, added, "logistic", collar)


def jobs(study: Study, keys: Sequence[Key]) -> Iterator[Job]:
    for key in keys:
        declared, features = Declared(study, key), sources_of(study, key)[1].features(study.cache)
        yield comparison_job(study, declared, [partial(_select_and_refit, declared, features)], partial(_finish, key))


def _select_and_refit(declared: Declared, features: dict[str, Ints], loaded: Loaded) -> Tables:
    design, names, columns = declared.design, list(features), list(features.values())
    inputs, detector = inputs_for(design, 0, loaded), make_detector("logistic", design)
    whole = FittedDetectors(inputs, detector)

    rows = design.balanced_rows(inputs.split.select, most=MOST_FRAMES, equally=True)
    seed = int(rng_for(design.seed, "selectors").integers(2**31))
    labels, speakers = design.labels()[rows], design.frames.speaker[rows]
    (logits,) = whole.named(whole.logits(rows))
    candidates = Candidates(logits.alone, inputs.added[rows], columns, labels, speakers, seed)
    chosen = {name: selector(candidates) for name, selector in SELECTORS.items()}
    agreement = jaccard_table(chosen)
    chosen["consensus"] = consensus(chosen, CHOSEN)

    scored = ScoredFrames(design, design.rows_of(inputs.split.report))
    refits = {"all": scored.gain_table(whole.named(reported_answers([whole])[0])[0])}
    ranks = []
    for selector, ranking in chosen.items():
        ranks += [(selector, rank, names[feature]) for rank, feature in enumerate(ranking, start=1)]
        if ranking:
            picked = np.concatenate([columns[feature] for feature in ranking])
            refits[selector] = scored.gain_table(compare(inputs, detector, columns=picked))
    return {
        "selection": pd.DataFrame(ranks, columns=["selector", "rank", "feature"]),
        "agreement": agreement,
        "refit": pd.concat(refits, names=["selector"]).reset_index(level=0),
    }


def _finish(key: Key, results: list[Tables]) -> Made:
    return [(key, results[0])]
