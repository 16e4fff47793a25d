"""How far several ways of choosing features agree, and what they choose together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

import pandas as pd


def jaccard_table(chosen: Mapping[str, Sequence[int]]) -> pd.DataFrame:
    """Return, for each pair of selectors, the features that both chose as a share of those that either chose."""
    rows = [
        (a, b, len(set(chosen[a]) & set(chosen[b])) / max(len({*chosen[a], *chosen[b]}), 1))
        for a, b in combinations(chosen, 2)
    ]
    return pd.DataFrame(rows, columns=["selector_a", "selector_b", "jaccard"])


def consensus(chosen: Mapping[str, Sequence[int]], count: int) -> list[int]:
    """Return the features with the most points. Being chosen twice outweighs any one rank."""
    points: Counter[int] = Counter()
    for ranking in chosen.values():
        points.update({feature: 2 * count - rank for rank, feature in enumerate(ranking)})
    return [feature for feature, _ in points.most_common(count)]
