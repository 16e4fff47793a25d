"""Whether two streams can be subtracted, whom their models saw, and how alike they are by layer."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from turnprobe.analysis.similarity import Representation, similarities
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.partition import SPLIT, TEST, TRAIN
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats, Ints, rng_for
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.console import counted, progress, say
from turnprobe.pipelines.run.sources import Source

_MOST_ROUNDING = 0.01
_FLOAT16_ERROR = 2**-12
_CCA_FRAMES = {TRAIN: 20_000, TEST: 5_000}
_FRAMES_PER_CUT = 40  # Neighbouring frames say little more than one of them does.


def require_subtractable(experiment: Experiment, tuned: Source, pretrained: Source) -> None:
    cache, pair = experiment.cache, (tuned, pretrained)
    facts: dict[str, list[object]] = {
        "architecture": [cache.stream(source.stream).architecture for source in pair],
        "layers": [len(cache.stream(source.stream).layers) for source in pair],
    }
    if tuned.layer in cache.layers(pretrained.stream):
        facts["width"] = [source.dims(cache) for source in pair]
        facts["frame rate"] = [cache.frame_rate(source.stream, source.layer) for source in pair]
    if all(facts["architecture"]):
        used = (cache.stream(source.stream).options for source in pair)
        facts["options"] = [{name: value for name, value in one.items() if name != "padding"} for one in used]
    if differences := [f"in {name} ({a} against {b})" for name, (a, b) in facts.items() if a and b and a != b]:
        raise UserError(
            f"{tuned.stream} and {pretrained.stream} cannot be subtracted: they differ {', and '.join(differences)}. "
            "Give a model and what it was fine-tuned from, extracted with the same --encoder-option."
        )
    for source in pair:
        cache.require_finished(source.stream, source.layer)
    b, c = (_frames(experiment, source, TRAIN) for source in pair)
    identities = [
        stream.model_digest or stream.encoder or stream.name
        for stream in (cache.stream(source.stream) for source in pair)
    ]
    if identities[0] == identities[1] or np.array_equal(b, c):
        raise UserError(
            f"{tuned.stream} minus {pretrained.stream} is zero at layer {tuned.layer}: they are the same model there, "
            "so there is nothing to fuse. Give a fine-tuned model as --tuned, at a layer that was tuned."
        )
    if (share := _rounding_share(cache, pair, b, c)) > _MOST_ROUNDING:
        raise UserError(
            f"Rounding makes up about {share:.1%} of {tuned.stream} minus {pretrained.stream}, and may make up "
            f"{_MOST_ROUNDING:.0%}. Extract both again with --precision float32 --overwrite."
        )


def provenance(cache: Cache, stream: str) -> str:
    """Say which data a stream's model saw."""
    if not (record := cache.stream(stream).tuned_on):
        return "not fine-tuned by turnprobe, so what it saw is unknown"
    seen = counted(len(record["speakers"]), "speaker")
    data = f"{record['hours']:.2f} h of {record['corpus']}"
    return f"{record['base']} with its top {counted(record['top'], 'layer')} tuned on {data} ({seen}, with validation)"


def cca_by_layer(experiment: Experiment, tuned: Source, pretrained: Source) -> pd.DataFrame:
    """Compare B with C, and Δ with B. Directions are fitted on training speakers, and measured on test speakers."""
    cache, rows = experiment.cache, []
    layers = [name for name in cache.finished_layers(tuned.stream) if name in cache.finished_layers(pretrained.stream)]
    with progress("CCA", len(layers)) as advance:
        for layer in layers:
            pair = [replace(source, layer=layer) for source in (tuned, pretrained)]
            b, c = ([_frames(experiment, source, split) for split in (TRAIN, TEST)] for source in pair)
            others = {"tuned_with_pretrained": c}
            # A frozen layer has no Δ, and rounding is not one.
            if _rounding_share(cache, pair, b[0], c[0]) <= _MOST_ROUNDING:
                others["delta_with_tuned"] = [first - second for first, second in zip(b, c, strict=True)]
            of_tuned = Representation.of(*b)
            for name, other in others.items():
                (found,) = similarities(of_tuned, Representation.of(*other), [slice(None)])
                rows += [(layer, name, measure, getattr(found, measure)) for measure in ("pwcca", "mean_cca")]
            advance(1)
    if len(layers) == 1:
        say("The CCA curves have one point, as the two streams share one cached layer.")
    return pd.DataFrame(rows, columns=["layer", "pair", "measure", "value"])


def _frames(experiment: Experiment, source: Source, split: str) -> Floats:
    """Return the same sample of a split's frames from any stream of this rate."""
    dataset, rng = Dataset((experiment.run,), {"": source}), rng_for("frames", split)
    rows: Ints = rng.permutation(np.flatnonzero(experiment.cache.cuts[SPLIT] == split))
    each = max(_FRAMES_PER_CUT, _CCA_FRAMES[split] // len(rows))
    cuts = (dataset.cut(row)[""] for row in rows[: _CCA_FRAMES[split] // each])
    return torch.cat([cut[rng.permutation(len(cut))[:each]] for cut in cuts]).float().numpy()


def _rounding_share(cache: Cache, pair: Sequence[Source], b: Floats, c: Floats) -> float:
    """Estimate the error of B − C, as a share of it. An import is taken as exact."""
    squared = 0.0
    for source, values in zip(pair, (b, c), strict=True):
        stream = cache.stream(source.stream)
        if stream.has_encoder:
            is_exact = stream.precision == "float32" and not stream.padding_step
            computing = 0 if is_exact else 2 * max(1 - (stream.cosine or 1), 0)
            storing = _FLOAT16_ERROR**2 if cache.stored(source.stream, source.layer).dtype == np.float16 else 0
            squared += (computing + storing + 1e-12) * float(np.square(values).mean())
    size = float(np.square(b - c).mean())
    return math.sqrt(squared / size) if size else math.inf
