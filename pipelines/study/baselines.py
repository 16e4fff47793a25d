"""Detectors with no encoder: the prosody bank, its VAD, and the clock. They get nothing given."""

from functools import partial

import numpy as np
import pandas as pd

from turnprobe.analysis.metrics import METRICS, quotient
from turnprobe.extract.frames import FRAME_RATE, MAIN_COLLAR, Bools, Floats, Rows
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import Panel
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import DETECTORS, Family, Outcome, make_detector
from turnprobe.probes.inputs import Inputs

_BASELINES = {"prosody": ["prosody"], "vad": ["prosody/vad"], "elapsed": []}
_SHORTEST_PAUSE_SECONDS = 0.2 - 1e-6


def plan(study: Study, request: Request) -> list[Job]:
    jobs = []
    for place, (baseline, names) in enumerate(_BASELINES.items()):
        sources = [Source.parse(study.cache, name) for name in names]
        for detector in request.detectors or DETECTORS:
            key = study.key("baseline", sources, [place, detector], baseline=baseline, detector=detector)
            if not study.parts.has(key):
                steps = [partial(_fit, study, detector, split) for split in range(len(study.design.splits))]
                size = study.size_of(*sources)
                jobs.append(Job(partial(_load, study, sources), steps, partial(_finish, study, key), size, size))
    return jobs


def _load(study: Study, sources: list[Source]) -> list[Rows]:
    return [source.open(study.cache) for source in sources]


def _fit(study: Study, detector: str, split: int, held: list[Rows]) -> Outcome:
    inputs = Inputs(study.design, study.design.splits[split], held, None, clock=not held)
    return Family(inputs, make_detector(detector, study.design), MAIN_COLLAR, column_sets=()).outcome()


def _finish(study: Study, key: Key, by_split: list[Outcome]) -> Made:
    panel, outcome = Panel(study.design), Outcome.join(by_split)
    scorer = panel.scorer(MAIN_COLLAR)
    draws = {metric: scorer.score(metric, outcome.logits[0], outcome.fires[0]) for metric in METRICS}
    draws["pause_false_alarms"] = _pause_false_alarms(study, panel, outcome.fires[0])
    rows = [{"metric": metric} | panel.interval(own) for metric, own in draws.items() if np.isfinite(own[0])]
    return [(key, {"baselines": pd.DataFrame(rows)})]


def _pause_false_alarms(study: Study, panel: Panel, fires: Bools) -> Floats:
    """Return the share of mid-turn pauses with a firing frame centred in them."""
    cache = study.cache
    pauses = cache.pauses[cache.pauses["end"] - cache.pauses["start"] >= _SHORTEST_PAUSE_SECONDS]
    cut = pd.Index(cache.cuts["cut"]).get_indexer(pauses["cut"])
    origin = cache.cuts["start"].to_numpy()[cut]
    first, last = (
        np.minimum(
            cache.offsets[cut] + np.ceil((pauses[edge].to_numpy() - origin) * FRAME_RATE - 0.5), cache.offsets[cut + 1]
        ).astype(int)
        for edge in ("start", "end")
    )
    firing, speaker = np.zeros(cache.offsets[-1]), np.full(cache.offsets[-1], -1)
    firing[panel.rows], speaker[panel.rows] = fires, panel.speakers
    so_far = np.r_[0, np.cumsum(firing)]
    owner = speaker[cache.offsets[cut]]
    reported = owner >= 0
    hits = np.bincount(owner[reported], (so_far[last] > so_far[first])[reported], panel.size)
    return quotient(panel.draws @ hits, panel.draws @ np.bincount(owner[reported], minlength=panel.size))
