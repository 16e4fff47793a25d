"""Sentence-level precision, recall and F1 of tags, with intervals over seeds, speakers and the sounds' own speakers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from turnprobe.analysis.asr.contrasts import TAIL, with_holm
from turnprobe.analysis.asr.paired import over_seeds, p_value, resampled_sums
from turnprobe.analysis.bootstrap import interval
from turnprobe.extract.frames import Bools, Floats, rng_for

DRAWS = 10_000
MEAN_F1, RARE_F1, TAGGED_DECOYS = "mean_f1", "rare_f1", "tagged_decoys"


def tag_tables(
    hypotheses: pd.DataFrame,
    tags: Sequence[str],
    rare: Sequence[str],
    splices: pd.DataFrame,
    pairs: Sequence[tuple[str, str]],
    protocol: str,
) -> dict[str, pd.DataFrame]:
    """Return `tags`, `tag_summary` and `tag_contrasts`. Means are over the tags that the test set holds.

    `splices` has each spliced cut's `sound_speaker` and `is_decoy`.
    """
    cuts = hypotheses.drop_duplicates("cut").sort_values("cut").merge(splices, on="cut", how="left")
    truth, decoy = _holds(cuts["reference"], tags), cuts["is_decoy"].eq(True).to_numpy()
    decoy = decoy & ~truth.any(axis=1)
    conditions, seeds = hypotheses["condition"].unique(), hypotheses["seed"].nunique()
    speakers, names = pd.factorize(cuts["speaker"], sort=True)
    sounds, support = pd.factorize(cuts["sound_speaker"], sort=True)[0], truth.sum(axis=0)
    among = {MEAN_F1: support > 0, RARE_F1: (support > 0) & np.isin(tags, rare)}

    def drawn(by_seed: Floats, *name: str) -> Floats:
        return over_seeds(by_seed, len(names), protocol, rng_for(*name))

    rows = []
    summaries: dict[tuple[str, str], Floats] = {}
    for condition in conditions:
        of_condition = hypotheses[hypotheses["condition"] == condition].sort_values(["cut", "seed"])
        written = _holds(of_condition["hypothesis"], tags).reshape(len(cuts), seeds, len(tags))
        parts = [written & truth[:, None], written, truth, written.any(axis=2) & decoy[:, None], decoy]
        columns = [part.reshape(len(cuts), -1) for part in parts]
        # The same generator gives every condition the same draws.
        sums = resampled_sums(np.hstack(columns), speakers, rng_for("tags"), DRAWS, crossed=sounds)
        hits, said, wanted, fooled, decoys = np.split(
            sums, np.cumsum([block.shape[1] for block in columns])[:-1], axis=1
        )
        hits, said, wanted = hits.reshape(-1, seeds, len(tags)), said.reshape(-1, seeds, len(tags)), wanted[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            # A draw without a tag's examples says nothing about it.
            f1 = np.where(wanted > 0, 2 * hits / (said + wanted), np.nan)
            precision, recall = np.nan_to_num(hits[0] / said[0]).mean(axis=0), (hits[0] / wanted[0]).mean(axis=0)
            summaries |= {
                (condition, name): f1[..., members].mean(axis=2) for name, members in among.items() if members.any()
            }
            if decoy.any():
                summaries[condition, TAGGED_DECOYS] = fooled / decoys
        for place, tag in enumerate(tags):
            value, low, high = interval(drawn(f1[..., place], condition, tag).clip(0, 1), TAIL).values()
            # F1 is 2J / (1 + J), where J is the share of hits among the utterances that have or draw the tag.
            found = hits[0, :, place].mean()
            least, most = (
                2 * share / (1 + share)
                for share in _wilson_bounds(found, said[0, :, place].mean() + support[place] - found)
            )
            scores = (precision[place], recall[place], value, support[place])
            rows.append((condition, tag, *scores, min(low, least), max(high, most)))

    means = []
    for (condition, measure), draws in summaries.items():
        bounds = interval(drawn(draws, condition, measure).clip(0, 1), TAIL)
        if measure == TAGGED_DECOYS:
            bounds["high"] = max(bounds["high"], _wilson_bounds(bounds["value"] * decoy.sum(), decoy.sum())[1])
        means.append({"condition": condition, "measure": measure, **bounds})
    contrasts = []
    for measure in (measure for measure, members in among.items() if members.any()):
        for first, second in pairs:
            gaps = drawn(summaries[first, measure] - summaries[second, measure], first, second)
            contrasts.append(
                {"contrast": f"{first} - {second}", **interval(gaps, TAIL), "p": p_value(gaps), "family": measure}
            )
    return {
        "tags": pd.DataFrame(rows, columns=["condition", "tag", "precision", "recall", "f1", "support", "low", "high"]),
        "tag_summary": pd.DataFrame(means),
        "tag_contrasts": with_holm(
            pd.DataFrame(contrasts, columns=["contrast", "value", "low", "high", "p", "family"])
        ),
    }


def _wilson_bounds(count: float, trials: float) -> tuple[float, float]:
    """No interval is narrower than these. A bootstrap of all hits, or of none, would give a single point."""
    from statsmodels.stats.proportion import proportion_confint

    return proportion_confint(count, trials, 2 * TAIL, "wilson") if trials else (np.nan, np.nan)


def _holds(texts: pd.Series, tags: Sequence[str]) -> Bools:
    return np.array([[tag in words for tag in tags] for words in texts.str.split()], dtype=bool).reshape(len(texts), -1)
