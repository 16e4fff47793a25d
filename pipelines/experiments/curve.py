"""The curve: what the added stream is worth at each layer."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from turnprobe.analysis.metrics import METRICS, Scorer
from turnprobe.extract.frames import Floats
from turnprobe.pipelines.console import say
from turnprobe.pipelines.parts import Key
from turnprobe.pipelines.request import Request
from turnprobe.pipelines.scheduling import Job
from turnprobe.pipelines.scoring import Panel
from turnprobe.pipelines.sources import Source
from turnprobe.pipelines.study import Study
from turnprobe.probes.comparison import Family, Inputs, Outcome, make_detector
from turnprobe.probes.design import MOST_FIT_FRAMES, SHIFTS, Design
from turnprobe.probes.labels import DROPPED, MAIN_COLLAR

Loaded = tuple[list[Floats], Floats]  # what both inputs get, and the added stream


@dataclass(frozen=True)
class _Fitted:
    outcome: Outcome
    penalties: list[float]  # the C of alone and of joint
    select_bits: float  # of alone, which chooses the best layer


def plan(study: Study, request: Request) -> list[Job]:
    settings = [(detector, collar) for detector, collar in request.curve_settings() if usable(study.design, collar)]
    jobs = []
    for added in request.added:
        for layer in request.layers_for(added):
            keys = [comparison_key(study, "curve", layer, added, *setting) for setting in settings]
            if pending := [key for key in keys if not study.parts.has(key)]:
                steps = [partial(_fit, study, pending, split) for split in range(len(study.design.splits))]
                jobs.append(comparison_job(study, layer, added, steps, partial(_finish, study, pending)))
    return jobs


def usable(design: Design, collar: str) -> bool:
    if not (supported := design.supports(collar)):
        say(f"Leaving out collar {collar}: under it, some split has frames of only one class.")
    return supported


def comparison_key(study: Study, kind: str, layer: Source, added: Source, detector: str, collar: str) -> Key:
    order = [
        added.label != "prosody",
        added.label,
        *study.place(layer),
        detector,
        collar != MAIN_COLLAR,
        collar.zfill(3),
    ]
    columns = {"encoder": layer.stream, "layer": layer.layer, "added": added.label, "reading": "offline"}
    return study.key(kind, [layer, added, *study.given], order, **columns, detector=detector, collar=collar)


def comparison_job(study: Study, layer: Source, added: Source, steps: list, finish: partial) -> Job:
    fit_columns = 4 * study.dims_of(layer, *study.given) + 3 * (SHIFTS + 2) * study.dims_of(added)
    step_bytes = 4 * MOST_FIT_FRAMES * fit_columns + study.size_of(added)
    return Job(
        partial(_load, study, layer, added), steps, finish, study.size_of(layer, added, *study.given), step_bytes
    )


def inputs_for(design: Design, split: int, loaded: Loaded) -> Inputs:
    return Inputs(design, design.splits[split], *loaded, clock=design.protocol.gives_clock)


def _load(study: Study, layer: Source, added: Source) -> Loaded:
    return study.read_held(layer), added.read(study.cache)


def _fit(study: Study, keys: list[Key], split: int, loaded: Loaded) -> list[_Fitted]:
    inputs = inputs_for(study.design, split, loaded)
    results = []
    for key in keys:
        family = Family(inputs, make_detector(key.columns["detector"], study.design), key.columns["collar"])
        select_bits = np.nan
        if split == 0 and key.columns["collar"] == MAIN_COLLAR:
            logits, labels = family.on_select_speakers()
            select_bits = Scorer(labels, np.zeros_like(labels), np.ones((1, 1))).bits(logits[0])[0]
        penalties = [getattr(member, "C_", np.nan) for member in family.members[:2]]
        results.append(_Fitted(family.outcome(), penalties, select_bits))
    return results


def _finish(study: Study, keys: list[Key], by_split: list[list[_Fitted]]) -> None:
    panel = Panel(study.design)
    for key, fitted in zip(keys, zip(*by_split, strict=True), strict=True):
        outcome = Outcome.join([own.outcome for own in fitted])
        tables = {"curve": panel.comparison_table(outcome, key.columns["collar"])}
        if key.columns["detector"] == "logistic":
            penalties = pd.DataFrame([own.penalties for own in fitted], columns=["c_alone", "c_joint"])
            tables["penalties"] = penalties.reset_index(names="split")
        if key.columns["collar"] == MAIN_COLLAR:
            tables["frames"] = _scored_frames(panel, outcome)
            tables["layer_draws"] = _layer_draws(panel, outcome).assign(select_bits=fitted[0].select_bits)
        study.parts.save(key, **tables)


def _scored_frames(panel: Panel, outcome: Outcome) -> pd.DataFrame:
    frames = pd.DataFrame({"row": panel.rows})
    for member, name in enumerate(("alone", "joint")):
        frames[f"{name}_logit"], frames[f"{name}_fires"] = outcome.logits[member], outcome.fires[member]
    return frames[panel.design.labels(MAIN_COLLAR)[panel.rows] != DROPPED].sort_values("row")


def layer_judges(design: Design) -> tuple[Panel, np.ndarray]:
    """Return the speakers that compare layers, who are not those that chose the best, and their place in an outcome."""
    rows = design.reported_rows()
    judging = ~design.splits[0].select[design.frames.speaker[rows]]
    return Panel(design, rows[judging]), judging


def _layer_draws(panel: Panel, outcome: Outcome) -> pd.DataFrame:
    judges, judging = layer_judges(panel.design)
    scorer = judges.scorer(MAIN_COLLAR)
    return pd.DataFrame({m: scorer.score(m, outcome.logits[0, judging], outcome.fires[0, judging]) for m in METRICS})
