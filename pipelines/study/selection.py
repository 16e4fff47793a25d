"""Selection: choose a few features on the select speakers, then refit them on speakers who had no say."""

from collections import Counter
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from turnprobe.analysis.tables import Tables
from turnprobe.extract.frames import MAIN_COLLAR, Ints, rng_for
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.curve import Loaded, comparison_job, comparison_key, inputs_for
from turnprobe.pipelines.study.features import few_enough
from turnprobe.pipelines.study.readings import OFFLINE, study_view
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import Panel
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import Family, make_detector
from turnprobe.probes.selectors import CHOSEN, MOST_FRAMES, SELECTORS, Candidates


def plan(study: Study, request: Request) -> list[Job]:
    jobs = []
    for added in few_enough(study, request, "selection"):
        features = added.features(study.cache)
        for layer in request.closer_look("selection", request.layers_for(added)):
            key = comparison_key(study_view(study, OFFLINE), "selection", layer, added, "logistic", MAIN_COLLAR)
            if not study.parts.has(key):
                steps = [partial(_select_and_refit, study, features)]
                jobs.append(comparison_job(study_view(study, OFFLINE), layer, added, steps, partial(_finish, key)))
    return jobs


def _select_and_refit(study: Study, features: dict[str, Ints], loaded: Loaded) -> Tables:
    design, names, columns = study.design, list(features), list(features.values())
    inputs = inputs_for(design, 0, loaded)
    detector = make_detector("logistic", design)
    whole = Family(inputs, detector, MAIN_COLLAR)

    rows = design.balanced_rows(inputs.split.select, MAIN_COLLAR, MOST_FRAMES)
    seed = int(rng_for(design.seed, "selectors").integers(2**31))
    labels, speakers = design.labels(MAIN_COLLAR)[rows], design.frames.speaker[rows]
    candidates = Candidates(whole.logits(rows)[0], inputs.added[rows], columns, labels, speakers, seed)
    chosen = {name: selector(candidates) for name, selector in SELECTORS.items()}
    agreement = [
        (a, b, len(set(chosen[a]) & set(chosen[b])) / max(len({*chosen[a], *chosen[b]}), 1))
        for a, b in combinations(chosen, 2)
    ]
    points: Counter[int] = Counter()
    for own in chosen.values():
        points.update({feature: 2 * CHOSEN - rank for rank, feature in enumerate(own)})
    chosen["consensus"] = [feature for feature, _ in points.most_common(CHOSEN)]

    panel = Panel(design, design.rows_of(inputs.split.report))
    refits = {"all": panel.comparison_table(whole.outcome(), MAIN_COLLAR)}
    for name, own in chosen.items():
        if own:
            family = Family(inputs, detector, MAIN_COLLAR, [np.concatenate([columns[feature] for feature in own])])
            refits[name] = panel.comparison_table(family.outcome(), MAIN_COLLAR)
    ranks = [(name, rank, names[feature]) for name, own in chosen.items() for rank, feature in enumerate(own, start=1)]
    return {
        "selection": pd.DataFrame(ranks, columns=["selector", "rank", "feature"]),
        "agreement": pd.DataFrame(agreement, columns=["selector_a", "selector_b", "jaccard"]),
        "refit": pd.concat(refits, names=["selector"]).reset_index(level=0),
    }


def _finish(key: Key, results: list[Tables]) -> Made:
    return [(key, results[0])]
