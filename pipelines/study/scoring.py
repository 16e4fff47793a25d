"""Scoring a design's reported speakers, with the same speaker draws for every input."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.analysis.bootstrap import interval, speaker_draws, tail_share
from turnprobe.analysis.gains import Scores, with_refit_noise
from turnprobe.analysis.metrics import METRICS, Scorer
from turnprobe.extract.frames import Floats, Ints, rng_for
from turnprobe.probes.comparison import Outcome
from turnprobe.probes.design import SHIFTS, Design
from turnprobe.probes.sampling import RANDOM_FRAMES


class Panel:
    """The reported speakers of some splits, or of all. `rows` are their frames, in an `Outcome`'s order."""

    def __init__(self, design: Design, rows: Ints | None = None) -> None:
        self.design = design
        self.rows = design.reported_rows() if rows is None else rows
        reported, self.speakers = np.unique(design.frames.speaker[self.rows], return_inverse=True)
        self.size = len(reported)
        self.tail = tail_share(self.size, widened=design.protocol.rotates)

    @cached_property
    def draws(self) -> Floats:
        return speaker_draws(self.size, rng_for(self.design.seed, "draws"))

    def scorer(self, collar: str, weights: Floats | None = None) -> Scorer:
        return Scorer(self.design.labels(collar)[self.rows], self.speakers, self.draws if weights is None else weights)

    def interval(self, draws: Floats) -> dict[str, float]:
        return interval(draws, self.tail)

    def refit_variance(self, scores: Scores) -> float:
        """In a sample, all shifts read the same few random frames, and so differ less than independent ones would."""
        is_sample = self.design.frames.sampled_positions is not None
        return scores.refit_variance() * (RANDOM_FRAMES / (RANDOM_FRAMES - 1) if is_sample else 1)

    def gain_rows(self, scores: Scores, refit_variance: float) -> list[dict[str, Any]]:
        quantities = scores.quantities()
        if self.design.protocol.rotates:
            rng = rng_for(self.design.seed, "refit noise")
            quantities["gain_corrected"] = with_refit_noise(quantities["gain_corrected"], refit_variance, rng)
        return [{"metric": scores.metric, "quantity": name} | self.interval(own) for name, own in quantities.items()]

    def comparison_table(self, outcome: Outcome, collar: str, metrics: tuple[str, ...] = METRICS) -> pd.DataFrame:
        """Return every quantity of each metric, for a family of alone, joint, the shifts and the cut mean."""
        scorer = self.scorer(collar)
        rows = []
        for metric in metrics:
            draws = np.array(
                [scorer.score(metric, *member) for member in zip(outcome.logits, outcome.fires, strict=True)]
            )
            scores = Scores(metric, draws[0], draws[1], draws[2 : 2 + SHIFTS], draws[2 + SHIFTS])
            rows += self.gain_rows(scores, self.refit_variance(scores))
        return pd.DataFrame(rows)
