"""Detectors with no encoder: the prosody bank, its VAD, and the clock. They get nothing given."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from turnprobe.analysis.metrics import pauses_with_alarm
from turnprobe.extract.frames import Floats, Rows
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.state import PAUSES
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import DETECTORS, Answers, make_detector, probe_alone
from turnprobe.probes.inputs import Inputs
from turnprobe.probes.pauses import noticed_pauses

_BASELINES = {"prosody": ["prosody"], "vad": ["prosody/vad"], "elapsed": []}


def wanted(study: Study, request: Request) -> Iterator[Key]:
    for place, baseline in enumerate(_BASELINES):
        if baseline != "prosody" and not study.design.target.gives_clock:
            continue
        for detector in request.detectors or DETECTORS:
            columns = {"baseline": baseline, "detector": detector}
            yield study.key("baseline", columns, [*_sources(study, baseline), PAUSES], [place, detector])


def jobs(study: Study, keys: Sequence[Key]) -> Iterator[Job]:
    for key in keys:
        declared, sources = Declared(study, key), _sources(study, key.columns["baseline"])
        steps, size = [partial(_fit, declared, split) for split in study.splits], study.size_of(*sources)
        finish = partial(_finish, declared, study.settings.predicted.is_default)
        yield Job(partial(_load, declared, sources), steps, finish, size, size)


def _sources(study: Study, baseline: str) -> list[Source]:
    return [Source.parse(study.cache, name) for name in _BASELINES[baseline]]


def _load(declared: Declared, sources: list[Source]) -> list[Rows]:
    return [declared.frames(source) for source in sources]


def _fit(declared: Declared, split: int, base_inputs: list[Rows]) -> Answers:
    design = declared.design
    inputs = Inputs(design, design.splits[split], base_inputs, None, clock=not base_inputs)
    return probe_alone(inputs, make_detector(declared.key.columns["detector"], design))


def _finish(declared: Declared, scores_pauses: bool, by_split: list[Answers]) -> Made:
    scored, answers = ScoredFrames(declared.design), Answers.join(by_split)
    metrics = scored.draws(answers)
    if scores_pauses:
        metrics["pause_false_alarms"] = _pause_false_alarms(declared, scored, answers)
    rows = [
        {"metric": metric} | scored.bootstrap.interval(draws)
        for metric, draws in metrics.items()
        if np.isfinite(draws[0])
    ]
    return [(declared.key, {"baselines": pd.DataFrame(rows)})]


def _pause_false_alarms(declared: Declared, scored: ScoredFrames, answers: Answers) -> Floats:
    """Return the share of the reported speakers' mid-turn pauses in which the detector fires."""
    cut, first, end = noticed_pauses(declared.cuts, declared.pauses, declared.offsets)
    fires, place = np.zeros(declared.offsets[-1], bool), np.full(declared.offsets[-1], -1)
    fires[scored.rows], place[scored.rows] = answers.fires, np.arange(len(scored.rows))
    of_cut = place[declared.offsets[cut]]
    return scored.bootstrap.mean(pauses_with_alarm(fires, first, end)[of_cut >= 0], of_cut[of_cut >= 0])
