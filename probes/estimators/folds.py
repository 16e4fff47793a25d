"""Cross-validation folds that keep each speaker on one side."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.utils import check_consistent_length

from turnprobe.extract.frames import Ints


def fold_numbers(count: int, groups: ArrayLike | None, folds: int, classes: Ints | None = None) -> Ints:
    """Give each of `count` rows its fold, from 0.

    Without groups, folds are runs of consecutive rows (of each class), which keeps neighbouring frames together. Groups
    are dealt by class only if some fold would otherwise be fitted without one.
    """
    numbers = np.zeros(count, dtype=int)
    if groups is None:
        strata = np.zeros(count) if classes is None else classes
        for stratum in np.unique(strata):
            rows = np.flatnonzero(strata == stratum)
            numbers[rows] = np.arange(len(rows)) * folds // len(rows)
    else:
        check_consistent_length(numbers, groups)
        if (available := len(np.unique(groups))) < 2:
            raise ValueError("Tuning holds out whole groups, so `groups` must have at least 2 distinct values.")
        splits = [*GroupKFold(min(folds, available)).split(numbers, groups=groups)]
        if classes is not None and any(
            len(np.unique(classes[fitted])) < len(np.unique(classes)) for fitted, _ in splits
        ):
            splits = [*StratifiedGroupKFold(min(folds, available)).split(numbers, classes, groups)]
        for number, (_, held_out) in enumerate(splits):
            numbers[held_out] = number
    return np.unique(numbers, return_inverse=True)[1]
