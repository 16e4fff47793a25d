"""From the scores of alone, joint and the controls to what the added stream is worth."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from turnprobe.analysis.metrics import HIGHER_IS_BETTER
from turnprobe.extract.frames import Floats

REFIT_SHARE = 0.6


@dataclass(frozen=True)
class Scores:
    """One metric's draws for each input."""

    metric: str
    alone: Floats
    joint: Floats
    shifted: Floats  # (shifts, draws)
    cut_mean: Floats | None = None

    def quantities(self) -> dict[str, Floats]:
        """A positive gain always means that the added stream helped."""
        sense = 1 if HIGHER_IS_BETTER[self.metric] else -1
        gain, shifted = sense * (self.joint - self.alone), sense * (self.shifted.mean(axis=0) - self.alone)
        quantities = {"alone": self.alone, "joint": self.joint, "gain": gain, "gain_shifted": shifted}
        if self.cut_mean is not None:
            quantities["gain_mean"] = sense * (self.cut_mean - self.alone)
        return quantities | {"gain_corrected": gain - shifted}

    def refit_variance(self) -> float:
        """Resampling holds the fitted models still. The shifted refits show how much luck that leaves out."""
        return REFIT_SHARE * float(np.var(self.shifted[:, 0], ddof=1))


def with_refit_noise(draws: Floats, variance: float, rng: Generator) -> Floats:
    return draws + np.r_[0, rng.normal(0, np.sqrt(variance), len(draws) - 1)]
