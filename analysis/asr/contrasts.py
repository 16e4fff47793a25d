"""From hypotheses to `wer.csv` and `contrasts.csv`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from turnprobe.analysis.asr.paired import DRAWS, over_seeds, p_value, resampled_sums
from turnprobe.analysis.bootstrap import interval
from turnprobe.analysis.wer import word_errors
from turnprobe.extract.frames import rng_for

Families = Mapping[str, Sequence[tuple[str, str]]]  # by family, pairs of conditions to subtract

TAIL = 0.025


def wer_tables(
    hypotheses: pd.DataFrame, families: Families, protocol: str = "strict", draws: int = DRAWS
) -> dict[str, pd.DataFrame]:
    """Score one experiment, in which every condition has every seed and cut.

    Return `wer` by seed, `conditions` with intervals over seeds and speakers, and `contrasts`.
    """
    errors, words = word_errors(hypotheses["reference"], hypotheses["hypothesis"])
    scored = hypotheses.assign(errors=errors, words=words)
    conditions, seeds = list(scored["condition"].unique()), sorted(scored["seed"].unique())
    runs = pd.MultiIndex.from_product([conditions, seeds], names=["condition", "seed"])
    by_cut = scored.pivot(index="cut", columns=["condition", "seed"], values="errors")[runs]
    cuts = scored.drop_duplicates("cut").set_index("cut").loc[by_cut.index]
    speakers, names = pd.factorize(cuts["speaker"], sort=True)

    sums = resampled_sums(np.column_stack([by_cut, cuts["words"]]), speakers, rng_for("test set"), draws)
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = (100 * sums[:, :-1] / sums[:, -1:]).reshape(-1, len(conditions), len(seeds))
        by_condition = dict(zip(conditions, rates.transpose(1, 0, 2), strict=True))
        means = {
            name: over_seeds(by_seed, len(names), protocol, rng_for(name)) for name, by_seed in by_condition.items()
        }
        contrasts = []
        for family, pairs in families.items():
            for first, second in pairs:
                name = f"{first} - {second}"
                drawn = over_seeds(by_condition[first] - by_condition[second], len(names), protocol, rng_for(name))
                contrasts.append({"contrast": name, **interval(drawn, TAIL), "p": p_value(drawn), "family": family})
    columns = ["contrast", "value", "low", "high", "p", "p_adjusted", "family"]
    return {
        "wer": runs.to_frame(index=False).assign(wer=rates[0].ravel()),
        "conditions": pd.DataFrame(
            {"condition": name, **interval(mean_draws.clip(min=0), TAIL)} for name, mean_draws in means.items()
        ),
        "contrasts": with_holm(pd.DataFrame(contrasts, columns=columns)),
    }


def with_holm(contrasts: pd.DataFrame) -> pd.DataFrame:
    """Correct within each family."""
    from statsmodels.stats.multitest import multipletests

    adjusted = contrasts.groupby("family")["p"].transform(lambda p: multipletests(p, method="holm")[1])
    return contrasts.assign(p_adjusted=adjusted)
