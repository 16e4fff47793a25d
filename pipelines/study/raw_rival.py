"""Streaming `fbank` alone on the audit's sample, where it can be compared with layers that have no other frames."""

from collections.abc import Iterator, Sequence
from functools import partial

from turnprobe.analysis.tables import RAW_INPUT
from turnprobe.extract.frames import Rows
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.audit import SAMPLED
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.store import Key, Made
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.fitting import layer_draws, select_bits_of
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import Answers, FittedDetectors, make_detector, reported_answers
from turnprobe.probes.inputs import Inputs

_RAW = Source.of_layer(RAW_INPUT, "0")


def wanted(study: Study, request: Request) -> Iterator[Key]:
    detectors = [detector for detector, collar in request.curve_settings() if collar == study.design.collar]
    is_needed = detectors and _RAW in request.layers and study.common_reading == SAMPLED
    if is_needed and study.streaming_kind(_RAW, *study.given) and study.reading(SAMPLED).has_collar():
        columns = {"encoder": _RAW.stream, "layer": _RAW.layer, "reading": "streaming", "detector": min(detectors)}
        yield study.key("rival", columns, [_RAW, *study.given], reading=SAMPLED)


def jobs(study: Study, keys: Sequence[Key]) -> Iterator[Job]:
    for key in keys:
        declared, sources = Declared(study, key), [_RAW, *study.given]
        steps, size = [partial(_fit, declared, split) for split in study.splits], study.size_of(*sources)
        yield Job(partial(_load, declared, sources), steps, partial(_finish, declared), size, 0)


def _load(declared: Declared, sources: list[Source]) -> list[Rows]:
    return [declared.frames(source) for source in sources]


def _fit(declared: Declared, split: int, base_inputs: list[Rows]) -> tuple[Answers, float]:
    design = declared.design
    inputs = Inputs(design, design.splits[split], base_inputs, None, design.gives_clock)
    fitted = FittedDetectors(inputs, make_detector(declared.key.columns["detector"], design), column_sets=[])
    return reported_answers([fitted])[0][0], select_bits_of(fitted)


def _finish(declared: Declared, by_split: list[tuple[Answers, float]]) -> Made:
    answers, select_bits = zip(*by_split, strict=True)
    draws = layer_draws(ScoredFrames(declared.design), Answers.join(answers), select_bits[0])
    return [(declared.key, {"layer_draws": draws})]
