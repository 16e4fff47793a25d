"""The curve: what the added stream is worth at each layer."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from turnprobe.analysis.metrics import METRICS, Scorer
from turnprobe.extract.frames import MAIN_COLLAR, Ints, Rows
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.readings import View, views_of
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import Panel
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import Family, Outcome, make_detector, outcomes
from turnprobe.probes.design import MOST_FIT_FRAMES, SHIFTS, Design
from turnprobe.probes.inputs import Inputs
from turnprobe.probes.splits import QUARTERS
from turnprobe.probes.targets import DROPPED

Loaded = tuple[list[Rows], Rows]  # what both inputs get, and the added stream

_FEWEST_IN_A_GROUP = 3
_BYTES_PER_REPORTED_FRAME = 200  # five families of eight detectors, each with a logit and a decision


@dataclass(frozen=True)
class _Fitted:
    outcome: Outcome
    penalties: list[float]  # the C of alone and of joint
    select_bits: float  # of alone, which chooses the best layer


def plan(study: Study, request: Request) -> list[Job]:
    jobs = []
    for added in request.added:
        for layer in request.layers_for(added):
            for view in views_of(study, layer, added):
                settings = [(detector, c) for detector, c in request.curve_settings() if view.has_collar(c)]
                keys = [comparison_key(view, "curve", layer, added, *setting) for setting in settings]
                main = [key for key in keys if key.columns["collar"] == MAIN_COLLAR]
                keys += [replace(k, kind="groups", columns=k.columns | {"by": by}) for k in main for by in request.by]
                if pending := [key for key in keys if not study.parts.has(key)]:
                    steps = [partial(_fit, view, pending, split) for split in range(len(study.design.splits))]
                    jobs.append(comparison_job(view, layer, added, steps, partial(_finish, view, pending)))
    return jobs


def comparison_key(view: View, kind: str, layer: Source, added: Source, detector: str, collar: str) -> Key:
    study = view.study
    order = [added.label != "prosody", added.label, view.reading, *study.place(layer), detector]
    order += [collar != MAIN_COLLAR, collar.zfill(3)]
    columns = {"encoder": layer.stream, "layer": layer.layer, "added": added.label, "reading": view.reading}
    sources = [layer, added, *study.given]
    return study.key(kind, sources, order, **columns, detector=detector, collar=collar, _view=view.kind)


def comparison_job(view: View, layer: Source, added: Source, steps: list, finish: partial) -> Job:
    study, frames = view.study, len(view.rows)
    fit_columns = 4 * study.dims_of(layer, *study.given) + 3 * (SHIFTS + 2) * study.dims_of(added)
    step_bytes = 4 * min(MOST_FIT_FRAMES, frames) * fit_columns + study.size_of(added, frames=frames)
    scored_bytes = _BYTES_PER_REPORTED_FRAME * frames * len(view.design.splits) / QUARTERS
    loaded_bytes = study.size_of(layer, added, *study.given, frames=frames) + scored_bytes
    return Job(partial(_load, view, layer, added), steps, finish, loaded_bytes, step_bytes)


def inputs_for(design: Design, split: int, loaded: Loaded) -> Inputs:
    return Inputs(design, design.splits[split], *loaded, clock=design.protocol.gives_clock)


def _load(view: View, layer: Source, added: Source) -> Loaded:
    return [view.read(source) for source in (layer, *view.study.given)], view.read(added)


def _fit(view: View, keys: list[Key], split: int, loaded: Loaded) -> list[_Fitted]:
    inputs = inputs_for(view.design, split, loaded)
    settings = [(key.columns["detector"], key.columns["collar"]) for key in keys]
    families = {own: Family(inputs, make_detector(own[0], view.design), own[1]) for own in dict.fromkeys(settings)}
    results = {}
    for ((detector, collar), family), outcome in zip(families.items(), outcomes([*families.values()]), strict=True):
        select_bits = np.nan
        if split == 0 and collar == MAIN_COLLAR:
            logits, labels = family.alone_on_select_speakers()
            select_bits = Scorer(labels, np.zeros_like(labels), np.ones((1, 1))).bits(logits)[0]
        penalties = [getattr(member, "C_", np.nan) for member in family.members[:2]]
        results[detector, collar] = _Fitted(outcome, penalties, select_bits)
    return [results[setting] for setting in settings]


def _finish(view: View, keys: list[Key], by_split: list[list[_Fitted]]) -> Made:
    panel, made = Panel(view.design), []
    for key, fitted in zip(keys, zip(*by_split, strict=True), strict=True):
        outcome = Outcome.join([own.outcome for own in fitted])
        if key.kind == "groups":
            made.append((key, {"groups": _group_table(view, panel, outcome, key.columns["by"])}))
            continue
        tables = {"curve": panel.comparison_table(outcome, key.columns["collar"])}
        if key.columns["detector"] == "logistic":
            penalties = pd.DataFrame([own.penalties for own in fitted], columns=["c_alone", "c_joint"])
            tables["penalties"] = penalties.reset_index(names="split")
        if key.columns["collar"] == MAIN_COLLAR:
            tables["frames"] = _scored_frames(panel, outcome, view.rows)
            tables["layer_draws"] = _layer_draws(panel, outcome).assign(select_bits=fitted[0].select_bits)
        made.append((key, tables))
    return made


def _group_table(view: View, panel: Panel, outcome: Outcome, by: str) -> pd.DataFrame:
    """Score the same detectors on each group's reported frames. One too small for an interval is left out."""
    study = view.study
    numbers, groups = pd.factorize(study.cache.cuts[by].astype(str), sort=True)
    of_frame = numbers[study.design.frames.cut[view.rows[panel.rows]]]
    rows = []
    for number, group in enumerate(groups):
        inside = of_frame == number
        if group and (speakers := len(np.unique(panel.speakers[inside]))) >= _FEWEST_IN_A_GROUP:
            own = Outcome(outcome.logits[:, inside], outcome.fires[:, inside])
            table = Panel(view.design, panel.rows[inside]).comparison_table(own, MAIN_COLLAR)
            rows += [(group, speakers, *row) for row in table.itertuples(index=False)]
    return pd.DataFrame(rows, columns=["group", "speakers", "metric", "quantity", "value", "low", "high"])


def _scored_frames(panel: Panel, outcome: Outcome, cache_rows: Ints) -> pd.DataFrame:
    frames = pd.DataFrame({"row": cache_rows[panel.rows]})
    for member, name in enumerate(("alone", "joint")):
        frames[f"{name}_logit"], frames[f"{name}_fires"] = outcome.logits[member], outcome.fires[member]
    return frames[panel.design.labels(MAIN_COLLAR)[panel.rows] != DROPPED].sort_values("row")


def _layer_judges(design: Design) -> tuple[Panel, np.ndarray]:
    """Return the speakers that compare layers, who are not those that chose the best, and their place in an outcome."""
    rows = design.reported_rows()
    judging = ~design.splits[0].select[design.frames.speaker[rows]]
    return Panel(design, rows[judging]), judging


def _layer_draws(panel: Panel, outcome: Outcome) -> pd.DataFrame:
    judges, judging = _layer_judges(panel.design)
    scorer = judges.scorer(MAIN_COLLAR)
    draws = {metric: scorer.score(metric, outcome.logits[0, judging], outcome.fires[0, judging]) for metric in METRICS}
    return pd.DataFrame(draws | {"tail": judges.tail})
