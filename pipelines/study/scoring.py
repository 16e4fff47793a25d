"""From a comparison's answers to its rows in a table."""

import numpy as np
import pandas as pd

from turnprobe.analysis.bootstrap import SpeakerBootstrap
from turnprobe.analysis.differences import draws_table
from turnprobe.analysis.gains import Intervals, Scores, gain_intervals, gain_rows
from turnprobe.analysis.metrics import Scorer, metrics_for
from turnprobe.extract.frames import DROPPED, Bools, Floats, Ints, Labels, classes_of
from turnprobe.probes.comparison import Answers, Comparison
from turnprobe.probes.design import Design
from turnprobe.probes.sampling import RANDOM_FRAMES


class ScoredFrames:
    """Some of a design's frames, by default all that are reported, with the bootstrap of their speakers."""

    def __init__(self, design: Design, rows: Ints | None = None) -> None:
        self.design = design
        self.rows = design.reported_rows() if rows is None else rows
        self.bootstrap = bootstrap_of(design, design.frames.speaker[self.rows])
        self.random_frames = np.inf if design.frames.random is None else RANDOM_FRAMES
        self.metrics = metrics_for(design.target.class_count)

    @property
    def speakers(self) -> int:
        return len(np.unique(self.design.frames.speaker[self.rows]))

    @property
    def counts_roles_once(self) -> bool:
        by_role = self.design.units.by_role[self.design.frames.speaker[self.rows]]
        return self.design.protocol.rotates and len(np.unique(by_role)) == self.bootstrap.size

    def labels(self, collar: str | None = None) -> Labels:
        return self.design.labels(collar)[self.rows]

    def scorable(self, among: Bools, fewest_speakers: int) -> Bools | None:
        """Return these frames without the classes that too few speakers have, unless that leaves only one label."""
        labels, speakers = self.labels(), self.design.frames.speaker[self.rows]
        classes = classes_of(labels)
        holders = pd.Series(speakers[among]).groupby(classes[among]).nunique().drop(DROPPED, errors="ignore")
        kept = among & ~np.isin(classes, holders.index[holders < fewest_speakers])
        return kept if len(np.unique(labels[kept & (classes != DROPPED)])) > 1 else None

    def draws(self, answers: Answers) -> dict[str, Floats]:
        """Return each metric of one detector."""
        scorer = self.bootstrap.scorer(self.labels())
        return {metric: scorer.score(metric, answers.logits, answers.fires) for metric in self.metrics}

    def intervals(self, comparison: Comparison[Answers], metric: str, collar: str | None = None) -> Intervals:
        scores = _scores(self.bootstrap.scorer(self.labels(collar)), metric, comparison)
        return gain_intervals(scores, self.bootstrap, scores.refit_variance(self.random_frames))

    def gain_table(self, comparison: Comparison[Answers]) -> pd.DataFrame:
        """Return every quantity of each metric, for these detectors as they were fitted."""
        return pd.DataFrame(
            row for metric in self.metrics for row in gain_rows(metric, self.intervals(comparison, metric))
        )

    def paired_draws(self, comparison: Comparison[Answers], among: Bools | None = None) -> pd.DataFrame:
        """Return what a paired difference needs. With `among`, only those frames count, but under everyone's draws."""
        frames = slice(None) if among is None else among
        scorer = Scorer(self.labels()[frames], self.bootstrap.speakers[frames], self.bootstrap.draws)
        comparison = comparison.map(lambda answers: answers.at(frames))
        bits, uncontrolled = _scores(scorer, "bits", comparison), Comparison(comparison.alone, comparison.joint, [])
        others = [_scores(scorer, metric, uncontrolled) for metric in self.metrics if metric != "bits"]
        refit_variance = bits.refit_variance(self.random_frames) if self.bootstrap.widened else 0.0
        tail = bootstrap_of(self.design, self.design.frames.speaker[self.rows[frames]]).tail
        return draws_table([bits, *others], refit_variance, tail)


def bootstrap_of(design: Design, speakers: Ints) -> SpeakerBootstrap:
    """`speakers` has a value for each thing that is scored."""
    return SpeakerBootstrap(design.units.resampled(speakers), design.seed, design.protocol.rotates)


def _scores(scorer: Scorer, metric: str, comparison: Comparison[Answers]) -> Scores:
    draws = comparison.map(lambda answers: scorer.score(metric, answers.logits, answers.fires))
    return Scores(metric, alone=draws.alone, joint=draws.joint, shifted=draws.shifted, cut_mean=draws.cut_mean)
