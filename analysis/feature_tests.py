"""The feature scan's tests: a p-value for each feature's gain, corrected for how many features were tried."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.analysis.bootstrap import SpeakerBootstrap, leave_one_out, two_sided_p
from turnprobe.analysis.gains import Scores, gain_intervals, gain_rows
from turnprobe.analysis.metrics import Scorer
from turnprobe.extract.frames import Labels

_TESTED = ("gain", "gain_corrected")


def scan_scorer(labels: Labels, bootstrap: SpeakerBootstrap) -> Scorer:
    """Score the bootstrap's draws, and after them the sample without each speaker in turn."""
    return Scorer(labels, bootstrap.speakers, np.vstack([bootstrap.draws, leave_one_out(bootstrap.size)]))


def feature_rows(
    scores: Mapping[str, Scores], bootstrap: SpeakerBootstrap, random_frames: float
) -> list[dict[str, Any]]:
    """Return every quantity of one metric. `scores` has each feature's, from a `scan_scorer`."""
    draws = len(bootstrap.draws)
    resampled = {feature: both.of_draws(slice(draws)) for feature, both in scores.items()}
    # Five shifts say little about one feature's luck of fitting, and 41 times five say enough.
    refit_variance = float(np.mean([one.refit_variance(random_frames) for one in resampled.values()]))
    rows = []
    for feature, both in scores.items():
        left_out = both.of_draws(slice(draws, None)).quantities()
        for row in gain_rows(both.metric, gain_intervals(resampled[feature], bootstrap, refit_variance)):
            if row["quantity"] in _TESTED:
                row["p"] = two_sided_p(row["value"], left_out[row["quantity"]], refit_variance)
            rows.append({"feature": feature} | row)
    return rows


def with_false_discovery_rate(table: pd.DataFrame) -> pd.DataFrame:
    """Add `p_adjusted`, by Benjamini and Hochberg over the features of each metric and quantity."""
    from statsmodels.stats.multitest import multipletests

    tested = table.dropna(subset="p").groupby(["metric", "quantity"])["p"]
    return table.assign(p_adjusted=tested.transform(lambda p: multipletests(p, method="fdr_bh")[1]))
