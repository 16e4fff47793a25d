"""The audit's checks: look-ahead, the placebo, and the two readings on the very same frames."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from turnprobe.analysis.tables import ELAPSED
from turnprobe.extract.frames import Rows
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.audit import PLACEBO, SAMPLED, Audit
from turnprobe.pipelines.run.sources import PROSODY, Source
from turnprobe.pipelines.run.state import COMMON_READING
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.fitting import Fitted, curve_rows, fit_split
from turnprobe.pipelines.study.readings import AUDITED
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import Answers, make_detector, probe_alone
from turnprobe.probes.inputs import Inputs

LOOKAHEAD, PLACEBO_AUC, CAUSAL_AUC, SAMPLE_AUC, SAMPLE_GAIN = CHECKS = (
    "lookahead_ms", "placebo_auc", "causal_auc", "sample_auc", "sample_gain",
)  # fmt: skip

Loaded = tuple[list[Rows], Rows | None]  # what every detector gets, and any added stream


def wanted(study: Study, request: Request) -> Iterator[Key]:
    if (audit := study.state.audit) and study.can_stream:
        for layer in (None, *request.layers):
            yield from filter(None, (check_key(study, audit, layer, check) for check in CHECKS))


def check_key(study: Study, audit: Audit, layer: Source | None, check: str) -> Key | None:
    """Return None for a check that does not apply. With no `layer`, it is of the clock alone."""
    reads: list[Source | str] = [layer] if layer else []
    stream = layer and study.state.streams[layer.stream]
    if check == LOOKAHEAD:
        reading = AUDITED if layer and stream and audit.lookahead_ms(stream, layer.layer) is not None else None
    elif check == PLACEBO_AUC:
        has_placebo = audit.has(PLACEBO, stream, layer.layer) if layer and stream else PLACEBO in audit.caches
        reading = PLACEBO if has_placebo and study.settings.predicted.is_default else None
    elif check != SAMPLE_GAIN and study.design.target.class_count == 1:  # Numbers have no AUC.
        reading = None
    elif layer is None:
        reading, reads = (study.common_reading if check == CAUSAL_AUC else None), [COMMON_READING]
    else:
        reading, reads = study.streaming_kind(layer, *study.given), [layer, *study.given]
        if check == SAMPLE_GAIN:
            reading = reading if reading == SAMPLED and PROSODY.stream in study.state.streams else None
            reads.append(PROSODY)
    if reading is None or (check != LOOKAHEAD and not study.reading(reading).has_collar()):
        return None
    columns = {"encoder": layer.stream if layer else ELAPSED, "layer": layer.layer if layer else "0", "check": check}
    order = [*(study.place(layer) if layer else [False, "", 0]), CHECKS.index(check)]
    return study.key("audit", columns, reads, order, reading)


def layer_of(key: Key) -> Source | None:
    return None if key.columns["encoder"] == ELAPSED else Source.of_layer(key.columns["encoder"], key.columns["layer"])


def jobs(study: Study, keys: Sequence[Key]) -> Iterator[Job]:
    for key in keys:
        declared, layer, check = Declared(study, key), layer_of(key), key.columns["check"]
        if layer and check == LOOKAHEAD:
            yield Job(partial(_lookahead, declared, layer), [pd.DataFrame], partial(_as_made, key), 0, 0)
            continue
        base = [] if layer is None else [layer] if check == PLACEBO_AUC else [layer, *study.given]
        steps, size = [partial(_fit, declared, split) for split in study.splits], study.size_of(*base)
        yield Job(partial(_load, declared, base), steps, partial(_finish, declared), 2 * size, size / 4)


def _lookahead(declared: Declared, layer: Source) -> list[dict[str, float | None]]:
    assert declared.audit
    return [dict.fromkeys(("value", "low", "high"), declared.audit.lookahead_ms(declared.stream(layer), layer.layer))]


def _as_made(key: Key, tables: list[pd.DataFrame]) -> Made:
    return [(key, {"audit": tables[0]})]


def _load(declared: Declared, base: list[Source]) -> Loaded:
    check = declared.key.columns["check"]
    read = declared.heard_whole if check in (SAMPLE_AUC, SAMPLE_GAIN) else declared.frames
    return [read(source) for source in base], read(PROSODY) if check == SAMPLE_GAIN else None


def _fit(declared: Declared, split: int, loaded: Loaded) -> Answers | Fitted:
    design, (base_inputs, added) = declared.design, loaded
    if added is not None:
        return fit_split(design, [("logistic", design.collar)], split, (base_inputs, added))[0]
    # The placebo asks what a layer knows by itself.
    clock = not base_inputs or (design.gives_clock and declared.key.columns["check"] != PLACEBO_AUC)
    inputs = Inputs(design, design.splits[split], base_inputs, None, clock)
    return probe_alone(inputs, make_detector("logistic", design))


def _finish(declared: Declared, by_split: list) -> Made:
    scored = ScoredFrames(declared.design)
    if declared.key.columns["check"] == SAMPLE_GAIN:
        gains = curve_rows(scored, by_split, metrics=("bits",))
        table = gains[gains["quantity"] == "gain_corrected"].drop(columns=["metric", "quantity"])
    else:
        auc = scored.bootstrap.scorer(scored.labels()).auc(Answers.join(by_split).logits)
        table = pd.DataFrame([scored.bootstrap.interval(auc)])
    return [(declared.key, {"audit": table})]
