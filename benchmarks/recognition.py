"""Training from the cache against running the encoders afresh, and the paired test against a plain one."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers

from benchmarks.timing import WORK, Race, corpus, timed
from turnprobe import pipelines
from turnprobe.analysis.asr.paired import DRAWS, resampled_sums
from turnprobe.extract.frames import rng_for
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.asr.film_experiment import head_settings
from turnprobe.pipelines.asr.fitting import Trial
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.run.saved_models import build_model
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers import film
from turnprobe.recognizers.batches import Batch

_ENCODER, _STREAM, _UTTERANCES = "facebook/wav2vec2-base-960h", "wav2vec2-base-960h", 150


def races() -> Iterator[Race]:
    yield _epoch_race()
    yield _bootstrap_race()


def _epoch_race() -> Race:
    """One epoch of `learned`. Afresh, transformers gives each batch's layers, in float32 as it does by default."""
    run = WORK / "recognition"
    pipelines.extract(corpus(), run, _ENCODER, task="asr", limit=_UTTERANCES, device="cpu", overwrite=True)
    with tempfile.TemporaryDirectory() as scratch:
        cuts = pipelines.cuts(corpus(), task="asr", limit=_UTTERANCES, audio=scratch)["cut"]
        experiment = Experiment.of("film", run, out=scratch, device="cpu")
        layers = {layer: Source.of_layer(_STREAM, layer) for layer in experiment.cache.layers(_STREAM)}
        side = {film.SIDE: Source("side", "fbank", "0", tuple(range(64)))}
        dataset, sides = Dataset((run,), layers | side), Dataset((run,), side)
        settings = head_settings(experiment, list(layers.values()))
        settings |= {"modulated": list(layers)[1:], "side_dims": 64, "listens": True}
        extractor, encoder = (
            kind.from_pretrained(_ENCODER) for kind in (transformers.AutoFeatureExtractor, transformers.AutoModel)
        )

        def afresh(rows: list[int]) -> Batch:
            inputs = []
            for row in rows:
                samples, rate = soundfile.read(Path(scratch) / f"{cuts[row]}.wav", dtype="float32")
                with torch.no_grad(), torch.autocast("cpu", enabled=False):
                    found = encoder(
                        **extractor(samples, sampling_rate=rate, return_tensors="pt"), output_hidden_states=True
                    )
                inputs.append(dict(zip(layers, torch.cat(found.hidden_states), strict=True)) | sides.cut(row))
            return Batch.of(inputs, [experiment.texts[row] for row in rows])

        def epoch(name: str, **changes: object) -> float:
            trial = Trial(
                experiment, name, 0, dataset, experiment.rows("train"), replace(film.PRESETS["small"].recipe, epochs=1)
            )
            resources = Resources(torch.device("cpu"), alone=True)
            return timed(partial(trial.train, build_model("film", settings), resources, validate=float, **changes))[0]

        epoch("warm-up")
        note = f"{len(experiment.rows('train'))} utterances"
        return Race("film epoch", "the encoder afresh", epoch("afresh", load=afresh), epoch("cached"), 3, note)


def _bootstrap_race() -> Race:
    """The plain loop is timed on a hundredth of the draws."""
    rng = rng_for("bootstrap")
    speakers, values = np.sort(rng.integers(500, size=50_000)), rng.integers(0, 12, (50_000, 10))
    floats = values.astype(np.float32)

    def plain() -> None:
        for _ in range(DRAWS // 100):
            _ = (
                rng.poisson(np.bincount(rng.integers(500, size=500), minlength=500)[speakers]).astype(np.float32)
                @ floats
            )

    ours, _ = timed(partial(resampled_sums, values, speakers, rng))
    return Race(
        "paired test, 50,000 utterances", "numpy's Poisson draws", 100 * timed(plain)[0], ours, 2, "100,000 draws"
    )
