"""Training a recogniser on an experiment's utterances, and decoding with it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from turnprobe.analysis.wer import wer
from turnprobe.extract.corpus.partition import TEST, TRAIN, VALIDATION
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Ints, rng_for
from turnprobe.extract.parallel import no_progress
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.console import counted, progress, say
from turnprobe.pipelines.run.files import HYPOTHESES
from turnprobe.pipelines.run.saved_models import describe_inputs, save_model
from turnprobe.recognizers.batches import Batch, bucketed
from turnprobe.recognizers.ctc import Hypothesis, frames_needed
from turnprobe.recognizers.training import CHECKPOINT, History, Recipe, Training, loaded_ahead

_DECODED_AT_ONCE = 8
_MOST_TOO_LONG = 0.2
_TOLD_EVERY_SECONDS = 15


def rows_that_fit(experiment: Experiment, dataset: Dataset) -> Ints:
    """Return the training utterances that have a frame for every character, as CTC needs."""
    rows = experiment.rows(TRAIN)
    needed = np.array([frames_needed(experiment.texts[row]) for row in rows])
    if not len(too_long := np.flatnonzero(needed > dataset.lengths[rows])):
        return rows
    row, stream = rows[too_long[0]], next(iter(dataset.sources.values())).stream
    fault = (
        f"In {counted(len(too_long), 'training utterance')}, the transcript is too long for its audio. "
        f"{experiment.cache.cuts['cut'].iloc[row]} needs {needed[too_long[0]]} frames, and has {dataset.lengths[row]}"
    )
    if len(too_long) > _MOST_TOO_LONG * len(rows):
        raise UserError(
            f"{fault} at the frame rate of {stream}, {dataset.frame_rate:g} Hz. Check that the transcripts belong "
            "to the audio, or use a stream of a higher frame rate, such as 50 Hz."
        )
    say(f"Warning: {fault}. They are left out of training.")
    return np.delete(rows, too_long)


def in_batches(dataset: Dataset, rows: Ints, device: torch.device) -> Iterator[tuple[list[int], Batch]]:
    batches = bucketed(rows, dataset.lengths, _DECODED_AT_ONCE * (1 if device.type == "cpu" else 4))
    return zip(
        batches, loaded_ahead(partial(dataset.batch, pinned=device.type == "cuda"), batches, device), strict=True
    )


@torch.inference_mode()
def decode(model: Any, dataset: Dataset, rows: Ints, device: torch.device) -> list[Hypothesis]:
    """Decode in float32, in which a cut's words do not depend on its batch."""
    found: dict[int, Hypothesis] = {}
    for batch_rows, batch in in_batches(dataset, rows, device):
        found.update(zip(batch_rows, model.decode(batch), strict=True))
    return [found[row] for row in rows]


def tell_epochs(title: str, recipe: Recipe, score: str) -> Callable[[History], None]:
    """Return what reports an epoch, now and then."""
    began = told = time.monotonic()
    seen = 0

    def tell(history: History) -> None:
        nonlocal told, seen
        seen, now, left = seen + 1, time.monotonic(), recipe.epochs - len(history.scores)
        if now - told > _TOLD_EVERY_SECONDS and left:
            told = now
            say(
                f"{title}: epoch {len(history.scores)} of {recipe.epochs}, loss {history.losses[-1]:.3f}, validation "
                f"{score} {history.scores[-1]:.2f}. At most {left * (now - began) / seen / 60:.1f} min left."
            )

    return tell


@dataclass(frozen=True)
class Trial:
    """One condition with one seed."""

    experiment: Experiment
    condition: str
    seed: int
    dataset: Dataset
    rows: Ints  # to train on
    recipe: Recipe
    elsewhere: Path | None = None  # its folder, if not the usual one

    @property
    def folder(self) -> Path:
        return self.elsewhere or self.experiment.model_folder(self.condition, self.seed)

    @property
    def result(self) -> Path:
        return self.folder / HYPOTHESES

    def train(self, model: Any, resources: Resources, score: str = "WER", **changes: Any) -> History:
        """`changes` replace fields of `Training`."""
        title = f"{self.condition}, seed {self.seed}"
        usual: dict[str, Any] = {
            "batches_of": lambda epoch: bucketed(
                self.rows, self.dataset.lengths, self.recipe.batch, rng_for("order", self.seed, epoch)
            ),
            "load": partial(self.dataset.batch, texts=self.experiment.texts, pinned=resources.device.type == "cuda"),
            "validate": partial(self.wer_of, model, VALIDATION, resources),
            "progress": progress if resources.alone else no_progress,
            "on_epoch": tell_epochs(title, self.recipe, score),
        }
        place: dict[str, Any] = {"folder": self.folder, "seed": self.seed, "device": resources.device, "title": title}
        history = Training(model, self.recipe, **(usual | place | changes)).run()
        best = f"{min(history.scores):.2f}, after epoch {history.best_epoch} of {len(history.scores)}"
        say(f"{title}: validation {score} {best}.")
        return history

    def wer_of(self, model: Any, split: str, resources: Resources) -> float:
        rows = self.experiment.rows(split)
        found = decode(model, self.dataset, rows, resources.device)
        return wer((self.experiment.texts[row] for row in rows), (hypothesis.text for hypothesis in found))

    def save(
        self, model: Any, kind: str, settings: Mapping[str, Any], history: History, resources: Resources, **more: Any
    ) -> None:
        how = {
            "recipe": asdict(self.recipe),
            "device": str(resources.device),
            "parameters": sum(weight.numel() for weight in model.parameters() if weight.requires_grad),
            "losses": history.losses,
            "scores": history.scores,
            "best_epoch": history.best_epoch,
        }
        inputs = describe_inputs(self.experiment.cache, self.dataset.sources, self.folder)
        seen = sorted(self.experiment.seen_speakers())
        save_model(self.folder, model, kind, settings, training=how, speakers=seen, **inputs, **more)

    def finish(self, found: Mapping[str, Sequence[Hypothesis]], references: Sequence[str] | None = None) -> None:
        """Keep what each named condition wrote for the test utterances, which marks the trial as done."""
        rows, references = self.experiment.rows(TEST), references or self.experiment.texts
        cuts = self.experiment.cache.cuts.iloc[rows][["cut", "speaker"]].assign(reference=[references[n] for n in rows])
        tables = [
            cuts.assign(condition=name, seed=self.seed, hypothesis=[hypothesis.text for hypothesis in hypotheses])
            for name, hypotheses in found.items()
        ]
        with replacing(self.result) as scratch:
            pd.concat(tables)[["condition", "seed", *cuts, "hypothesis"]].to_parquet(scratch, index=False)
        (self.folder / CHECKPOINT).unlink(missing_ok=True)
