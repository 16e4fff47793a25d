"""The scan: each feature added by itself, with its own time shifts."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from turnprobe.analysis.bootstrap import leave_one_out, two_sided_p
from turnprobe.analysis.gains import Scores
from turnprobe.extract.frames import MAIN_COLLAR, Floats, Ints
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.console import say
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.curve import Loaded, comparison_job, comparison_key, inputs_for
from turnprobe.pipelines.study.readings import View, views_of
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import Panel
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import scan_logits
from turnprobe.probes.design import SHIFTS
from turnprobe.probes.targets import AFTER

_MOST_FEATURES_UNASKED = 128
_METRICS = ("bits", "auc")
_TESTED = ("gain", "gain_corrected")


def plan(study: Study, request: Request) -> list[Job]:
    detectors = ("features" in request.only and request.detectors) or ["logistic"]
    jobs = []
    for added in few_enough(study, request, "features"):
        features = added.features(study.cache)
        for layer in request.closer_look("features", request.layers_for(added)):
            settings = product(views_of(study, layer, added), detectors, request.collars or (MAIN_COLLAR, AFTER))
            for view, detector, collar in settings:
                key = comparison_key(view, "features", layer, added, detector, collar)
                if view.has_collar(collar) and not study.parts.has(key):
                    splits = range(len(study.design.splits))
                    steps = [partial(_fit, view, key, list(features.values()), split) for split in splits]
                    jobs.append(comparison_job(view, layer, added, steps, partial(_finish, view, key, list(features))))
    return jobs


def few_enough(study: Study, request: Request, part: str) -> list[Source]:
    """Return the added streams to go through feature by feature. An encoder's hundreds of columns must be asked for."""
    kept = []
    for added in request.added:
        if (count := len(added.features(study.cache))) <= _MOST_FEATURES_UNASKED or part in request.only:
            kept.append(added)
        else:
            say(f"Leaving out {part} for {added.label}, which has {count} columns. --only {part} runs it all the same.")
    return kept


def _fit(view: View, key: Key, features: list[Ints], split: int, loaded: Loaded) -> list[Floats]:
    return scan_logits(inputs_for(view.design, split, loaded), key.columns["detector"], key.columns["collar"], features)


def _finish(view: View, key: Key, names: list[str], by_split: list[list[Floats]]) -> Made:
    panel = Panel(view.design, np.concatenate([view.design.scored_closely(split) for split in view.design.splits]))
    return [(key, {"features": scan_table(panel, key.columns["collar"], names, by_split)})]


def scan_table(panel: Panel, collar: str, names: list[str], by_split: list[list[Floats]]) -> pd.DataFrame:
    from statsmodels.stats.multitest import multipletests

    draws = len(panel.draws)
    scorer = panel.scorer(collar, np.vstack([panel.draws, leave_one_out(panel.size)]))
    rows = []
    for metric in _METRICS:
        score = getattr(scorer, metric)
        scored = []
        for batch in zip(*by_split, strict=True):
            alone, *others = (score(np.concatenate(member)) for member in zip(*batch, strict=True))
            scored += [np.vstack([alone, own]) for own in np.reshape(others, (-1, 1 + SHIFTS, len(alone)))]
        resampled, left_out = (
            [Scores(metric, own[0, span], own[1, span], own[2:, span]) for own in scored]
            for span in (slice(draws), slice(draws, None))
        )
        # Five shifts say little about one feature's luck of fitting, and 41 times five say enough.
        refit_variance = float(np.mean([panel.refit_variance(scores) for scores in resampled]))
        for name, scores, jackknife in zip(names, resampled, left_out, strict=True):
            for row in panel.gain_rows(scores, refit_variance):
                if row["quantity"] in _TESTED:
                    row["p"] = two_sided_p(row["value"], jackknife.quantities()[row["quantity"]], refit_variance)
                rows.append({"feature": name} | row)
    table = pd.DataFrame(rows)
    tested = table.dropna(subset="p").groupby(["metric", "quantity"])["p"]
    return table.assign(p_adjusted=tested.transform(lambda p: multipletests(p, method="fdr_bh")[1]))
