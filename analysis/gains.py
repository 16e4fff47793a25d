"""From the scores of alone, joint and the controls to what the added stream is worth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from turnprobe.analysis.bootstrap import SpeakerBootstrap
from turnprobe.analysis.metrics import HIGHER_IS_BETTER
from turnprobe.extract.frames import Floats, rng_for

REFIT_SHARE = 0.6


@dataclass(frozen=True)
class Scores:
    """One metric's draws for each input."""

    metric: str
    alone: Floats
    joint: Floats
    shifted: list[Floats]
    cut_mean: Floats | None = None

    def quantities(self) -> dict[str, Floats]:
        """A positive gain always means that the added stream helped."""
        sense = 1 if HIGHER_IS_BETTER[self.metric] else -1
        gain, shifted = sense * (self.joint - self.alone), sense * (np.mean(self.shifted, axis=0) - self.alone)
        quantities = {"alone": self.alone, "joint": self.joint, "gain": gain, "gain_shifted": shifted}
        if self.cut_mean is not None:
            quantities["gain_mean"] = sense * (self.cut_mean - self.alone)
        return quantities | {"gain_corrected": gain - shifted}

    def of_draws(self, which: slice) -> "Scores":
        cut_mean = None if self.cut_mean is None else self.cut_mean[which]
        shifted = [draws[which] for draws in self.shifted]
        return Scores(self.metric, self.alone[which], self.joint[which], shifted, cut_mean)

    def refit_variance(self) -> float:
        """Resampling holds the fitted models still. The shifted refits show how much luck that leaves out."""
        return REFIT_SHARE * float(np.var([draws[0] for draws in self.shifted], ddof=1))


def gain_rows(scores: Scores, bootstrap: SpeakerBootstrap, refit_variance: float) -> list[dict[str, Any]]:
    """Return each quantity with its interval. Where intervals are widened, the corrected gain's holds refit noise."""
    quantities = scores.quantities()
    if bootstrap.widened:
        rng = rng_for(bootstrap.seed, "refit noise")
        quantities["gain_corrected"] = with_refit_noise(quantities["gain_corrected"], refit_variance, rng)
    return [
        {"metric": scores.metric, "quantity": name} | bootstrap.interval(draws) for name, draws in quantities.items()
    ]


def with_refit_noise(draws: Floats, variance: float, rng: Generator) -> Floats:
    return draws + np.r_[0, rng.normal(0, np.sqrt(variance), len(draws) - 1)]
