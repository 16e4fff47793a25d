"""Training the transducer in its two stages."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from turnprobe.analysis.wer import wer
from turnprobe.extract.corpus.partition import TEST, TRAIN, VALIDATION
from turnprobe.extract.frames import Ints, rng_for
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.asr.fitting import Trial, decode
from turnprobe.pipelines.asr.frame_labels import FrameLabels
from turnprobe.pipelines.asr.tagged import Tagged
from turnprobe.pipelines.asr.variants import Variant
from turnprobe.pipelines.compute.trainings import Resources
from turnprobe.pipelines.run.saved_models import build_model, load_model
from turnprobe.recognizers import rare_tags
from turnprobe.recognizers.batches import Batch, bucketed
from turnprobe.recognizers.pieces import ANY_SOUND
from turnprobe.recognizers.training import CHECKPOINT, History, Recipe
from turnprobe.recognizers.transducer import FRAME_LABELS, FRAMES

TAG_TIMES = "tag_times.parquet"


@dataclass(frozen=True)
class TwoStageTraining:
    """What all conditions share. The dataset's rows go on past the run's own into the converted `copies`."""

    experiment: Experiment
    tagged: Tagged
    dataset: Dataset
    copies: pd.DataFrame
    labels: FrameLabels
    settings: dict[str, Any]
    recipe: Recipe
    cap: int
    start_from: Path | None

    @cached_property
    def originals(self) -> Ints:
        """Each row's utterance in the run."""
        return np.concatenate([np.arange(len(self.tagged.texts)), self.copies["source"]])

    @cached_property
    def tags_of(self) -> list[tuple[str, ...]]:
        return [self.tagged.tags_of[row] for row in self.originals]

    def natural_rows(self, variant: Variant) -> Ints:
        rows = self.experiment.rows(TRAIN)
        if variant.kept_percent == 100:
            return rows
        rarest = rng_for("rarest").permutation([row for row in rows if self.tagged.rare[0] in self.tags_of[row]])
        return np.setdiff1d(rows, rarest[-(-len(rarest) * variant.kept_percent // 100) :])

    def second_stage_rows(self, variant: Variant) -> Ints:
        """Return an epoch's utterances, each as often as it is taken."""
        rows = self.natural_rows(variant)
        if variant.conversion:
            used = self.copies["source"].isin(rows) & (self.copies["voice"] < (variant.voices or np.inf))
            rows = np.concatenate([rows, len(self.tagged.texts) + np.flatnonzero(used)])
        return rare_tags.balanced(rows, self.tags_of, self.tagged.rare, self.cap) if variant.balance else rows

    def second_stage_batches(self, variant: Variant, rows: Ints, seed: int, epoch: int) -> list[list[int]]:
        rng = rng_for("second stage", seed, epoch)
        batches = bucketed(rows, self.dataset.lengths, self.recipe.batch, rng)
        if not variant.scaffolding:
            return batches
        natural = self.natural_rows(variant)
        scaffolds = rare_tags.scaffolds_for(self.tagged.rare, rare_tags.tag_counts(natural.tolist(), self.tags_of))
        if variant.scaffold_tag:
            scaffolds = dict.fromkeys(scaffolds, [variant.scaffold_tag])  # noqa: RUF024  It is never changed.
        return rare_tags.scaffolded(batches, natural, self.tags_of, scaffolds, self.dataset.lengths, rng)

    def first_stage(self, variant: Variant, seed: int) -> Trial:
        recipe = replace(self.recipe, epochs=-(-self.recipe.epochs // 2))
        name = f"stage1/{variant.first_stage.name}"
        return Trial(self.experiment, name, seed, self.dataset, self.natural_rows(variant), recipe)

    def second_stage(self, variant: Variant, seed: int) -> Trial:
        recipe = replace(self.recipe, epochs=max(self.recipe.epochs // 2, 1))
        return Trial(self.experiment, variant.name, seed, self.dataset, self.second_stage_rows(variant), recipe)

    def texts(self, variant: Variant, first_stage: bool) -> list[str]:
        """Return what each utterance of the run should be written as."""
        if not variant.words_only and not (first_stage and variant.curriculum):
            return self.tagged.texts
        instead = dict.fromkeys(self.tagged.tags, "" if variant.words_only else ANY_SOUND)
        return [" ".join(filter(None, (instead.get(w, w) for w in text.split()))) for text in self.tagged.texts]

    def batch(self, rows: list[int], texts: list[str], frame_loss: bool) -> Batch:
        cuts = [self.dataset.cut(row) for row in rows]
        for cut, row in zip(cuts, self.originals[rows].tolist(), strict=True) if frame_loss else ():
            has_words = len(self.tagged.texts[row].split()) > (count := len(self.tagged.tags_of[row]))
            cut[FRAME_LABELS] = torch.from_numpy(self.labels.of(row, len(cut[FRAMES]), count, has_words))[:, None]
        return Batch.of(cuts, [texts[row] for row in self.originals[rows]])

    def train_first_stage(self, variant: Variant, seed: int, resources: Resources) -> None:
        trial, model = self.first_stage(variant, seed), build_model("transducer", self.settings, seed)
        if self.start_from:
            earlier = load_model(self.start_from)[0].state_dict()
            model.load_state_dict(
                {name: weight for name, weight in earlier.items() if not name.startswith("frame_output")}, strict=False
            )
        else:
            model.calibrate(self.dataset.sample(trial.rows))
        history = self._train(trial, model, variant, self.texts(variant, first_stage=True), resources)
        trial.save(model, "transducer", self.settings, history, resources)
        (trial.folder / CHECKPOINT).unlink()

    def second_stage_start(self, variant: Variant, seed: int) -> Any:
        model = load_model(self.first_stage(variant, seed).folder)[0]
        if variant.curriculum:
            model.split_any_sound()
        return model

    def train_second_stage(self, variant: Variant, seed: int, resources: Resources) -> None:
        trial, model = self.second_stage(variant, seed), self.second_stage_start(variant, seed)
        history = self._train(
            trial,
            model,
            variant,
            self.texts(variant, first_stage=False),
            resources,
            batches_of=lambda epoch: self.second_stage_batches(variant, trial.rows, seed, epoch),
        )
        before, after = (
            rare_tags.tag_counts(rows.tolist(), self.tags_of) for rows in (self.natural_rows(variant), trial.rows)
        )
        counts = {tag: (before[tag], after[tag]) for tag in self.tagged.tags if not variant.words_only}
        trial.save(model, "transducer", self.settings, history, resources, tag_counts=counts)

        rows = self.experiment.rows(TEST)
        found, names = decode(model, self.dataset, rows, resources.device), self.experiment.cache.cuts["cut"].iloc[rows]
        times = [
            (cut, tag, round(time, 2))
            for cut, hypothesis in zip(names, found, strict=True)
            for tag, time in hypothesis.tag_times
        ]
        with replacing(trial.folder / TAG_TIMES) as scratch:
            pd.DataFrame(times, columns=["cut", "tag", "time"]).to_parquet(scratch)
        trial.finish({trial.condition: found}, self.tagged.texts)

    def _train(
        self, trial: Trial, model: Any, variant: Variant, texts: list[str], resources: Resources, **changes: Any
    ) -> History:
        rows, kept = self.experiment.rows(VALIDATION), [*self.tagged.tags, ANY_SOUND.lower()]

        def validate() -> float:
            found = decode(model, self.dataset, rows, resources.device)
            return wer((texts[row] for row in rows), (hypothesis.text for hypothesis in found), keep=kept)

        def load(batch_rows: list[int]) -> Batch:
            return self.batch(batch_rows, texts, variant.frame_loss)

        return trial.train(model, resources, score="WER with tags", load=load, validate=validate, **changes)
