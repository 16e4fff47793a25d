"""Endpointing: a timer, prosody, and each encoder's best layer, scored on the pauses that a voice agent would meet."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.extract.cache.stream import Kind
from turnprobe.extract.frames import Floats
from turnprobe.pipelines.compute.jobs import Job, Scheduler
from turnprobe.pipelines.console import say
from turnprobe.pipelines.run.audit import known_delays
from turnprobe.pipelines.run.sources import PROSODY, Source
from turnprobe.pipelines.run.state import PAUSES
from turnprobe.pipelines.run.store import Contents, Key
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.readings import AUDITED, OFFLINE
from turnprobe.pipelines.study.scoring import bootstrap_of
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.endpointing import Policy, cuts_off
from turnprobe.probes.pauses import EndpointFit, Pauses

Sources = tuple[Source, ...]
System = list[tuple[Sources, EndpointFit]]  # for each split, what it reads and its fit

_TABULATED_LATENCIES, _TABULATED_CUTOFFS = (0.3, 0.6), (0.05, 0.1)
_FEWEST_CUTOFFS = 5  # a share of the pauses that comes to fewer than this is not tabulated


def wanted(study: Study) -> Key:
    layers = []
    for stream in (name for name in study.state.streams if name != PROSODY.stream):
        cached = [Source.of_layer(stream, layer) for layer in study.cache.layers(stream)]
        if not (causal := [layer for layer in cached if study.streaming_kind(layer) or stream == "fbank"]):
            say(f"Leaving out {stream}, which has no streaming reading. An encoder gets one from `turnprobe audit`.")
        layers += causal
    for source in (PROSODY, *layers):
        study.cache.require_finished(source.stream, source.layer)
    reading, labels = AUDITED if study.state.audit else OFFLINE, " ".join(layer.label for layer in layers)
    return study.key("endpoint", {}, [PROSODY, *layers, PAUSES], reading=reading, layers=labels)


def pauses_of(declared: Declared) -> Pauses:
    """An audit has encoded the queries of its own sample of cuts."""
    chosen = np.array(declared.audit.record["chosen"]) if declared.audit else np.arange(len(declared.cuts))
    pauses = Pauses(declared.cuts, declared.pauses, declared.offsets, chosen)
    pauses.require_enough(declared.design.splits)
    return pauses


def make(study: Study, key: Key, scheduler: Scheduler) -> Contents:
    """Fit every layer with and without prosody, each as a job, and then choose among them."""
    declared = Declared(study, key)
    pauses, splits = pauses_of(declared), declared.design.splits
    layers = [Source.parse(study.cache, label) for label in key.details["layers"].split()]
    jobs = [
        Job(
            partial(_states, declared, pauses, sources),
            [partial(pauses.fit, split) for split in splits],
            partial(_as_system, sources),
            study.size_of(*sources),
            0,
        )
        for sources in [(PROSODY,), *((layer,) for layer in layers), *((layer, PROSODY) for layer in layers)]
    ]
    fitted: dict[Sources, System] = {}
    scheduler.run("endpoint", jobs, fitted.update)

    systems = {"silence": [(Sources(), pauses.fit(split, None)) for split in splits], "prosody": fitted[PROSODY,]}
    for stream in dict.fromkeys(layer.stream for layer in layers):
        by_split = zip(*(fitted[layer,] for layer in layers if layer.stream == stream), strict=True)
        # In each split, the select speakers choose the layer.
        systems[stream] = [min(rivals, key=lambda rival: rival[1].merit) for rivals in by_split]
        systems[f"{stream}+prosody"] = [
            fitted[*best, PROSODY][split] for split, (best, _) in enumerate(systems[stream])
        ]
    return _tables(declared, pauses, systems) | {"detector": _best_detector(declared, pauses, systems)}


def _states(declared: Declared, pauses: Pauses, sources: Sources) -> Floats:
    every_query = np.arange(len(pauses.query_rows))
    return np.hstack([declared.heard_live(source, pauses.query_rows)[every_query] for source in sources])


def _as_system(sources: Sources, fits: list[EndpointFit]) -> dict[Sources, System]:
    return {sources: [(sources, fit) for fit in fits]}


def _tables(declared: Declared, pauses: Pauses, systems: dict[str, System]) -> dict[str, Any]:
    design = declared.design
    reported = np.any([pauses.of(split.report) for split in design.splits], axis=0)
    bootstrap = bootstrap_of(design, pauses.speakers[reported])
    final, lengths = pauses.final[reported], pauses.lengths[reported]
    inner = int((~final).sum())

    def scores(fits: Sequence[EndpointFit], policies: Sequence[Policy]) -> dict[str, float]:
        delays = pauses.firing_delays(design.splits, fits, policies)[reported]
        latency = bootstrap.interval(bootstrap.mean(1000 * delays[final], final))
        cutoffs = bootstrap.interval(bootstrap.mean(cuts_off(delays, lengths)[~final], ~final))
        return {
            "latency_ms": round(latency["value"], 6),
            "false_cutoffs": cutoffs.pop("value"),
            **cutoffs,
            **{f"latency_{bound}": round(latency[bound], 6) for bound in ("low", "high")},
        }

    curve, points = [], []
    for name, system in systems.items():
        used = dict.fromkeys(source.layer for sources, _ in system for source in sources if source != PROSODY)
        names, fits = {"system": name, "layers": " ".join(used) or "0"}, [fit for _, fit in system]
        for budget in pauses.budgets:
            within = scores(fits, [fit.tradeoff.within_latency(budget) for fit in fits])
            curve.append(names | {"budget_ms": round(1000 * budget)} | within)
            if budget in _TABULATED_LATENCIES and inner >= _FEWEST_CUTOFFS / max(_TABULATED_CUTOFFS) / 2:
                points.append(names | {"at": f"{1000 * budget:.0f} ms"} | within)
        for share in (share for share in _TABULATED_CUTOFFS if share * inner >= _FEWEST_CUTOFFS):
            policies = [policy for fit in fits if (policy := fit.tradeoff.within_cutoffs(share))]
            if len(policies) == len(fits):
                points.append(names | {"at": f"{share:.0%}"} | scores(fits, policies))
    return {
        "endpointing": pd.DataFrame(curve),
        "operating_points": pd.DataFrame(points, columns=["system", "layers", "at", *list(curve[0])[3:]]),
        "pause_lengths": pauses.table[reported][["cut", "speaker"]].assign(length_ms=(1000 * lengths).round(3)),
    }


def _best_detector(declared: Declared, pauses: Pauses, systems: dict[str, System]) -> dict[str, Any]:
    """Describe the select speakers' favourite, as fitted in the first split. Words and imports cannot run live."""
    live = [
        name
        for name, ((sources, _), *_) in systems.items()
        if all(declared.stream(source).kind not in (Kind.IMPORTED, Kind.WORDS) for source in sources)
    ]
    best = min(live, key=lambda name: np.mean([fit.merit for _, fit in systems[name]]))
    sources, fit = systems[best][0]
    inputs = [
        {"stream": source.stream, "layer": source.layer}
        | {"streams_by_itself": known_delays(declared.audit, declared.stream(source), source.layer) is not None}
        | declared.stream(source).summary()
        for source in sources
    ]
    policies = {f"{1000 * budget:.0f}": asdict(fit.tradeoff.within_latency(budget)) for budget in pauses.budgets}
    say(f"Saved {best}, the best on the select speakers, for `turnprobe detect`.")
    return {"system": best, "inputs": inputs, "policies": policies} | (asdict(fit.weights) if fit.weights else {})
