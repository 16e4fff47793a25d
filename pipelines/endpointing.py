"""`turnprobe endpoint`: detectors scored as a voice agent would use them, on the pauses that it would meet."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.analysis.bootstrap import interval, speaker_draws, tail_share
from turnprobe.analysis.metrics import quotient
from turnprobe.analysis.tables import Tables
from turnprobe.extract.cache.layout import TURNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Bools, Floats, rng_for
from turnprobe.pipelines.compute.jobs import Job, scheduler_for
from turnprobe.pipelines.console import say
from turnprobe.pipelines.encoding import audit_plan
from turnprobe.pipelines.probing import claim_folder, record_study
from turnprobe.pipelines.reporting import write_report
from turnprobe.pipelines.run.audit import known_delays, read_causally
from turnprobe.pipelines.run.files import MANIFEST, PathLike, as_path, read_json
from turnprobe.pipelines.run.locks import working_in
from turnprobe.pipelines.run.sources import PROSODY, Source
from turnprobe.pipelines.study.publishing import publish
from turnprobe.pipelines.study.readings import streaming_kind
from turnprobe.pipelines.study.scoring import Panel
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.endpointing import DELAYS, Policy, Tradeoff, cuts_off, with_delay
from turnprobe.probes.estimators.logistic import LogisticProbe
from turnprobe.probes.scaling import standardise
from turnprobe.probes.splits import Split

_BUDGET_STEP = 0.05
_TABULATED_LATENCIES, _TABULATED_CUTOFFS = (0.3, 0.6), (0.05, 0.1)
_FEWEST_CUTOFFS = 5  # a share of the pauses that comes to fewer than this is not tabulated


@dataclass(frozen=True)
class _Fit:
    """One system under one split."""

    sources: tuple[Source, ...]
    probabilities: Floats  # (pauses, DELAYS)
    tradeoff: Tradeoff  # on the select speakers
    merit: float  # their mean false cut-offs over all latencies
    weights: dict[str, Any]


class _Pauses:
    def __init__(self, study: Study) -> None:
        self.study, cache = study, study.cache
        chosen = np.array(study.audit.record["chosen"]) if study.audit else np.arange(len(cache.cuts))
        self.table, self.queries, self.timeout = audit_plan.endpoint_pauses(cache, chosen)
        self.lengths = self.table["length"].to_numpy()
        self.final, self.asked = np.isinf(self.lengths), self.queries >= 0
        self.speakers = study.design.frames.cut_speakers[self.table["number"]]
        self.budgets = np.arange(DELAYS[0], self.timeout + 1e-9, _BUDGET_STEP).round(2)

    def require_enough(self) -> None:
        if self.timeout <= DELAYS[0] + _BUDGET_STEP:
            raise UserError(
                f"A quarter of this corpus's tails last {self.timeout:.2f} s or less: too short for an endpointer. "
                "That takes silence after each turn, as with a channel per speaker."
            )
        for split in self.study.design.splits:
            for speakers, fewest in ((split.fit, 2), (split.select, 1), (split.report, 1)):
                kinds = (self.final, ~self.final & self.asked[:, 0])
                if any(len(set(self.speakers[self.of(speakers) & kind])) < fewest for kind in kinds):
                    raise UserError(
                        f"The corpus is too small to score an endpointer: its {(~self.final).sum()} mid-turn pauses "
                        "do not reach every split. Extract more recordings, or trim segments with --snap on."
                    )

    def of(self, speakers: Bools) -> Bools:
        return speakers[self.speakers]

    @cached_property
    def reported(self) -> Bools:
        return np.any([self.of(split.report) for split in self.study.design.splits], axis=0)

    def states(self, sources: tuple[Source, ...]) -> Floats:
        rows = self.queries[self.asked]
        parts = [read_causally(self.study.cache, s, rows, self.study.design.frames.position[rows]) for s in sources]
        return with_delay(np.hstack([own[np.arange(len(rows))] for own in parts]), np.nonzero(self.asked)[1])

    def fit(self, sources: tuple[Source, ...], split: Split, states: Floats | None) -> _Fit:
        probabilities, weights = np.full(self.asked.shape, np.nan), {}
        if states is not None:
            pause = np.nonzero(self.asked)[0]
            fitting = self.of(split.fit)[pause]
            scale = standardise(inputs := states[fitting])
            model = LogisticProbe().fit(inputs, self.final[pause][fitting], self.speakers[pause][fitting])
            probabilities[self.asked] = model.predict_proba(scale.apply(states.copy()))[:, 1]
            coefficients = model.coef_[0] * scale.factor
            weights = {
                "mean": scale.mean.tolist(),
                "coefficients": coefficients.tolist(),
                "intercept": model.intercept_[0],
            }
        selecting = self.of(split.select)
        tradeoff = Tradeoff(probabilities[selecting], self.lengths[selecting], self.timeout)
        return _Fit(sources, probabilities, tradeoff, tradeoff.mean_cutoffs(self.budgets), weights)

    def score(self, fits: list[_Fit], policies: list[Policy]) -> dict[str, float]:
        """Apply each split's policy to its reported speakers."""
        delays = np.zeros(len(self.lengths))
        for split, fit, policy in zip(self.study.design.splits, fits, policies, strict=True):
            delays[self.of(split.report)] = policy.firing_delay(fit.probabilities[self.of(split.report)])
        latency = self._mean(1000 * delays, self.final)
        cutoffs = self._mean(cuts_off(delays, self.lengths), ~self.final)
        return {
            "latency_ms": round(latency["value"], 6),
            "false_cutoffs": cutoffs.pop("value"),
            **cutoffs,
            **{f"latency_{bound}": round(latency[bound], 6) for bound in ("low", "high")},
        }

    @cached_property
    def _draws(self) -> tuple[np.ndarray, Floats]:
        reported = np.unique(self.speakers[self.reported])
        return reported, speaker_draws(len(reported), rng_for(self.study.seed, "draws"))

    def _mean(self, values: np.ndarray, among: Bools) -> dict[str, float]:
        reported, draws = self._draws
        size = len(self.study.design.usable)
        sums, counts = (np.bincount(self.speakers, own * among, size)[reported] for own in (values, 1.0))
        tail = tail_share(max(len(reported), 2), self.study.design.protocol.rotates)
        return interval(quotient(draws @ sums, draws @ counts), tail)


def endpoint(run: PathLike, *, out: PathLike | None = None, jobs: int | None = None) -> Tables:
    """Score a timer, prosody, and each encoder's best layer without and with prosody. Save the best for `detect`.

    The seed and protocol are those of the results already in the folder. Returns all of its tables.
    """
    cache, folder = Cache.open(as_path(run)).require_task(TURNS, "endpoint"), as_path(out or run).absolute()
    earlier = read_json(folder / MANIFEST).get("probe", {"seed": 0, "protocol": "strict", "given": []})
    given = tuple(Source.parse(cache, text) for text in earlier["given"])
    study = Study(cache.run.absolute(), folder, earlier["seed"], earlier["protocol"], given)
    layers = _causal_layers(study)
    pauses = _Pauses(study)
    pauses.require_enough()

    with working_in(folder, "probe"), scheduler_for(jobs, None, study.run) as scheduler:
        claim_folder(study, overwrite=False)
        view = "audited" if study.audit else "offline"
        key = study.key("endpoint", [PROSODY, *layers], [], _view=view, _layers=" ".join(s.label for s in layers))
        if not study.parts.has(key):
            fits: dict[tuple[Source, ...], list[_Fit]] = {}
            inputs = [(PROSODY,), *((layer,) for layer in layers), *((layer, PROSODY) for layer in layers)]
            scheduler.run("endpoint", [_job(pauses, sources) for sources in inputs], fits.update)
            study.parts.remove(study.parts.holding("endpointing"))
            study.parts.save(key, **_tables(pauses, _systems(pauses, layers, fits)))
        record_study(study, Panel(study.design))
        tables = publish(study)
        write_report(folder)
    return tables


def _causal_layers(study: Study) -> list[Source]:
    layers = []
    for stream in (name for name in study.cache.streams() if name != "prosody"):
        own = [Source.of_layer(stream, layer) for layer in study.cache.layers(stream)]
        if not (causal := [layer for layer in own if streaming_kind(study, layer) or stream == "fbank"]):
            say(f"Leaving out {stream}, which has no streaming reading. An encoder gets one from `turnprobe audit`.")
        layers += causal
    return layers


def _job(pauses: _Pauses, sources: tuple[Source, ...]) -> Job:
    steps = [partial(pauses.fit, sources, split) for split in pauses.study.design.splits]
    return Job(partial(pauses.states, sources), steps, lambda fits: {sources: fits}, pauses.study.size_of(*sources), 0)


def _systems(
    pauses: _Pauses, layers: list[Source], fits: dict[tuple[Source, ...], list[_Fit]]
) -> dict[str, list[_Fit]]:
    """In each split, the select speakers choose each encoder's layer."""
    splits = pauses.study.design.splits
    systems = {"silence": [pauses.fit((), split, None) for split in splits], "prosody": fits[PROSODY,]}
    for stream in dict.fromkeys(layer.stream for layer in layers):
        own = [fits[layer,] for layer in layers if layer.stream == stream]
        systems[stream] = [min(rivals, key=lambda fit: fit.merit) for rivals in zip(*own, strict=True)]
        systems[f"{stream}+prosody"] = [fits[*fit.sources, PROSODY][n] for n, fit in enumerate(systems[stream])]
    return systems


def _tables(pauses: _Pauses, systems: dict[str, list[_Fit]]) -> dict[str, pd.DataFrame]:
    curve, points = [], []
    inner = int((pauses.reported & ~pauses.final).sum())
    for system, fits in systems.items():
        used = dict.fromkeys(source.layer for fit in fits for source in fit.sources if source != PROSODY)
        names = {"system": system, "layers": " ".join(used) or "0"}
        for budget in pauses.budgets:
            scores = pauses.score(fits, [fit.tradeoff.within_latency(budget) for fit in fits])
            curve.append(names | {"budget_ms": round(1000 * budget)} | scores)
            if budget in _TABULATED_LATENCIES and inner >= _FEWEST_CUTOFFS / max(_TABULATED_CUTOFFS) / 2:
                points.append(names | {"at": f"{1000 * budget:.0f} ms"} | scores)
        for share in (share for share in _TABULATED_CUTOFFS if share * inner >= _FEWEST_CUTOFFS):
            policies = [policy for fit in fits if (policy := fit.tradeoff.within_cutoffs(share))]
            if len(policies) == len(fits):
                points.append(names | {"at": f"{share:.0%}"} | pauses.score(fits, policies))
    scored = pauses.table[pauses.reported]
    return {
        "endpointing": pd.DataFrame(curve),
        "operating_points": pd.DataFrame(points, columns=["system", "layers", "at", *list(curve[0])[3:]]),
        "pause_lengths": scored[["cut", "speaker"]].assign(length_ms=(1000 * scored["length"]).round(3)),
        "detector": pd.DataFrame({"json": [json.dumps(_best_detector(pauses, systems))]}),
    }


def _best_detector(pauses: _Pauses, systems: dict[str, list[_Fit]]) -> dict[str, Any]:
    """Describe the system that the select speakers favour, as fitted in the first split. An import cannot run live."""
    settings = pauses.study.stream_settings
    live = [n for n, fits in systems.items() if not any("imported_from" in settings[s.stream] for s in fits[0].sources)]
    system = min(live, key=lambda name: np.mean([fit.merit for fit in systems[name]]))
    fit = systems[system][0]
    inputs = [
        {"stream": source.stream, "layer": source.layer}
        | {"streams_by_itself": known_delays(pauses.study.cache, source.stream, source.layer) is not None}
        | {name: value for name, value in settings[source.stream].items() if name not in ("columns", "delays")}
        for source in fit.sources
    ]
    policies = {f"{1000 * budget:.0f}": asdict(fit.tradeoff.within_latency(budget)) for budget in pauses.budgets}
    say(f"Saved {system}, the best on the select speakers, for `turnprobe detect`.")
    return {"system": system, "inputs": inputs, "policies": policies} | fit.weights
