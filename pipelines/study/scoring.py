"""From a comparison's answers to its rows in a table."""

import pandas as pd

from turnprobe.analysis.bootstrap import SpeakerBootstrap
from turnprobe.analysis.gains import Scores, gain_rows
from turnprobe.analysis.metrics import METRICS, Scorer
from turnprobe.extract.frames import MAIN_COLLAR, Floats, Ints
from turnprobe.probes.comparison import Answers, Comparison
from turnprobe.probes.design import Design
from turnprobe.probes.sampling import RANDOM_FRAMES


class ScoredFrames:
    """Some of a design's frames, by default all that are reported, with the bootstrap of their speakers."""

    def __init__(self, design: Design, rows: Ints | None = None) -> None:
        self.design = design
        self.rows = design.reported_rows() if rows is None else rows
        self.bootstrap = SpeakerBootstrap(design.frames.speaker[self.rows], design.seed, design.protocol.rotates)
        # In a sample, all shifts read the same few random frames, and so differ less than independent ones would.
        self.refit_factor = 1 if design.frames.sampled_positions is None else RANDOM_FRAMES / (RANDOM_FRAMES - 1)

    def labels(self, collar: str = MAIN_COLLAR) -> Ints:
        return self.design.labels(collar)[self.rows]

    def draws(self, answers: Answers) -> dict[str, Floats]:
        """Return each metric of one detector."""
        scorer = self.bootstrap.scorer(self.labels())
        return {metric: scorer.score(metric, answers.logits, answers.fires) for metric in METRICS}

    def gain_table(
        self, comparison: Comparison[Answers], collar: str = MAIN_COLLAR, metrics: tuple[str, ...] = METRICS
    ) -> pd.DataFrame:
        """Return every quantity of each metric."""
        scorer, rows = self.bootstrap.scorer(self.labels(collar)), []
        for metric in metrics:
            scores = _scores(scorer, metric, comparison)
            rows += gain_rows(scores, self.bootstrap, self.refit_factor * scores.refit_variance())
        return pd.DataFrame(rows)


def _scores(scorer: Scorer, metric: str, comparison: Comparison[Answers]) -> Scores:
    draws = comparison.map(lambda answers: scorer.score(metric, answers.logits, answers.fires))
    return Scores(metric, alone=draws.alone, joint=draws.joint, shifted=draws.shifted, cut_mean=draws.cut_mean)
