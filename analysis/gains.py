"""From the scores of alone, joint and the controls to what the added stream is worth."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from turnprobe.analysis.bootstrap import SpeakerBootstrap
from turnprobe.analysis.metrics import HIGHER_IS_BETTER
from turnprobe.extract.frames import Floats, rng_for

Intervals = dict[str, dict[str, float]]  # by quantity, its value, low and high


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
        gain = sense * (self.joint - self.alone)
        quantities = {"alone": self.alone, "joint": self.joint, "gain": gain}
        if not len(self.shifted):
            return quantities
        quantities["gain_shifted"] = shifted = sense * (np.mean(self.shifted, axis=0) - self.alone)
        if self.cut_mean is not None:
            quantities["gain_mean"] = sense * (self.cut_mean - self.alone)
        return quantities | {"gain_corrected": gain - shifted}

    def of_draws(self, which: slice) -> "Scores":
        cut_mean = None if self.cut_mean is None else self.cut_mean[which]
        shifted = [draws[which] for draws in self.shifted]
        return Scores(self.metric, self.alone[which], self.joint[which], shifted, cut_mean)

    def refit_variance(self, random_frames: float = np.inf) -> float:
        """Return the luck of fitting in the corrected gain, which resampling speakers leaves out.

        It shows in how much more the shifted refits differ from one another than resampling explains. The joint fit
        has that luck once, and the mean of the shifts a share of it. In a sample they all read the same few
        `random_frames` of a cut, so they differ less than independent shifts would, and their mean is luckier.
        """
        apart = np.array(self.shifted) - np.mean(self.shifted, axis=0)
        excess = (np.square(apart[:, 0]).sum() - np.nanvar(apart[:, 1:], axis=1).sum()) / (len(apart) - 1)
        return max(float(excess), 0) * ((1 + 1 / random_frames) / (1 - 1 / random_frames) + 1 / len(apart))


def gain_intervals(scores: Scores, bootstrap: SpeakerBootstrap, refit_variance: float) -> Intervals:
    """Return each quantity with its interval. Where intervals are widened, the corrected gain's holds refit noise."""
    quantities = scores.quantities()
    if bootstrap.widened:
        quantities["gain_corrected"] = with_refit_noise(quantities["gain_corrected"], refit_variance, bootstrap.seed)
    return {name: bootstrap.interval(draws) for name, draws in quantities.items()}


def with_refit_noise(draws: Floats, variance: float, seed: int) -> Floats:
    return draws + np.r_[0, rng_for(seed, "refit noise").normal(0, np.sqrt(variance), len(draws) - 1)]


def up_to_ceiling(bits: Intervals, ceiling: float) -> Intervals:
    """Raise the gain's upper end to the most that it could be, and the corrected gain's as far, though not past it."""
    gain, corrected = bits["gain"], bits["gain_corrected"]
    high = max(gain["high"], ceiling)
    corrected_high = max(corrected["high"], min(corrected["high"] + high - gain["high"], high))
    return bits | {"gain": gain | {"high": high}, "gain_corrected": corrected | {"high": corrected_high}}


def with_surer_low(bits: Intervals, halfway: Intervals) -> Intervals:
    """Raise the lower ends to those of detectors `halfway` between alone and each member.

    Whatever any detector is sure to gain is there to be gained. Going halfway keeps three quarters of a small gain
    with half of its noise, so it is often the surer.
    """
    raised = {}
    for name in ("gain", "gain_corrected"):
        whole, half = bits[name], halfway[name]
        if half["low"] > 0 and whole["value"] > 0:
            raised[name] = whole | {"low": max(whole["low"], half["low"] * min(whole["value"] / half["value"], 1))}
    return bits | raised


def gain_rows(metric: str, intervals: Intervals) -> list[dict[str, Any]]:
    return [{"metric": metric, "quantity": name} | interval for name, interval in intervals.items()]
