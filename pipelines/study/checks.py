"""The audit's checks: look-ahead, the placebo, and the two readings on the very same frames."""

from functools import partial

import pandas as pd

from turnprobe.analysis.tables import ELAPSED
from turnprobe.extract.frames import MAIN_COLLAR, Rows
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.audit import PLACEBO, frames_of
from turnprobe.pipelines.run.sources import PROSODY, Source
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.readings import DELAYED, SAMPLED, streaming_kind, study_view
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import Panel
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import Family, Outcome, make_detector
from turnprobe.probes.design import Design
from turnprobe.probes.inputs import Inputs

_CHECKS = ("lookahead_ms", "placebo_auc", "causal_auc", "sample_auc", "sample_gain")

Loaded = tuple[Design, list[Rows], Rows | None, bool]  # what is held, what is added, and whether there is a clock


def plan(study: Study, request: Request) -> list[Job]:
    if study.audit is None:
        return []
    kinds = {layer: streaming_kind(study, layer, *study.given) for layer in request.layers}
    jobs = []
    for layer, kind in [(None, SAMPLED if SAMPLED in kinds.values() else DELAYED), *kinds.items()]:
        for number, check in enumerate(_CHECKS):
            view = PLACEBO if check in _CHECKS[:2] else kind
            names = {"encoder": layer.stream if layer else ELAPSED, "layer": layer.layer if layer else "0"}
            order = [*(study.place(layer) if layer else [False, "", 0]), number]
            key = study.key("audit", [layer] if layer else [], order, **names, check=check, _view="audited")
            if study.parts.has(key) or not view or (check.startswith("sample") and not layer):
                continue
            if check == "sample_gain" and (view != SAMPLED or not study.cache.holds("prosody")):
                continue
            if check == "lookahead_ms":
                if layer and (reach := study.audit.lookahead_ms(layer.stream, layer.layer)) is not None:
                    study.parts.save(key, audit=pd.DataFrame([dict.fromkeys(("value", "low", "high"), reach)]))
            elif _design(study, view, layer) is not None:
                steps = [partial(_fit, split) for split in range(len(study.design.splits))]
                size = study.size_of(layer, *study.given) if layer else 0
                load, finish = partial(_load, study, check, view, layer), partial(_finish, study, key, view, layer)
                jobs.append(Job(load, steps, finish, 2 * size, size / 4))
    return jobs


def _design(study: Study, view: str, layer: Source | None) -> Design | None:
    if view != PLACEBO:
        design = study_view(study, view).design
    elif study.audit and (placebo := study.audit.part(PLACEBO)) and (not layer or study.audit.has(PLACEBO, layer)):
        design = study.design.over(frames_of(placebo.cuts, study.cache))
    else:
        return None
    return design if design.supports(MAIN_COLLAR) else None


def _load(study: Study, check: str, view: str, layer: Source | None) -> Loaded:
    design = _design(study, view, layer) or study.design
    if layer is None:
        return design, [], None, True
    if placebo := view == PLACEBO and study.audit and study.audit.part(PLACEBO):
        return design, [layer.open(placebo)], None, False
    own, sources = study_view(study, view), (layer, *study.given)
    held = [own.read(s) if check == "causal_auc" else s.open(study.cache, own.rows) for s in sources]
    added = PROSODY.open(study.cache, own.rows) if check == "sample_gain" else None
    return design, held, added, design.protocol.gives_clock


def _fit(split: int, loaded: Loaded) -> Outcome:
    design, held, added, clock = loaded
    inputs, column_sets = Inputs(design, design.splits[split], held, added, clock), [slice(None)] * (added is not None)
    return Family(inputs, make_detector("logistic", design), MAIN_COLLAR, column_sets).outcome()


def _finish(study: Study, key: Key, view: str, layer: Source | None, by_split: list[Outcome]) -> Made:
    panel, outcome = Panel(_design(study, view, layer) or study.design), Outcome.join(by_split)
    if key.columns["check"] == "sample_gain":
        gains = panel.comparison_table(outcome, MAIN_COLLAR, ("bits",))
        table = gains[gains["quantity"] == "gain_corrected"].drop(columns=["metric", "quantity"])
    else:
        table = pd.DataFrame([panel.interval(panel.scorer(MAIN_COLLAR).auc(outcome.logits[0]))])
    return [(key, {"audit": table})]
