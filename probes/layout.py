"""Where each probed frame lies: in which cut, how far into it, and by whom."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from turnprobe.extract.frames import Bools, Ints, positions_in_cuts


@dataclass(frozen=True)
class Frames:
    """Cuts laid end to end, whole or as some of their frames. The first two fields have a value per cut."""

    cut_lengths: Ints
    cut_speakers: Ints  # numbered from 0
    kept_positions: Ints | None = None  # where the frames lie in their cuts, if not all are kept
    random: Bools | None = None  # in a sample, the frames that were drawn whatever their label

    @classmethod
    def of(cls, cuts: pd.DataFrame) -> "Frames":
        """Number the speakers in the order of their names."""
        return cls(cuts["frames"].to_numpy(), pd.factorize(cuts["speaker"], sort=True)[0])

    @cached_property
    def cut(self) -> Ints:
        return np.repeat(np.arange(len(self.cut_lengths)), self.cut_lengths)

    @cached_property
    def position(self) -> Ints:
        return positions_in_cuts(self.cut_lengths) if self.kept_positions is None else self.kept_positions

    @cached_property
    def speaker(self) -> Ints:
        return self.cut_speakers[self.cut]

    @cached_property
    def firsts(self) -> Ints:
        """Each cut's first row."""
        return np.cumsum(self.cut_lengths) - self.cut_lengths

    def at(self, rows: Ints) -> "Frames":
        """Keep these rows, which are in order. The cuts keep their numbers."""
        lengths = np.bincount(self.cut[rows], minlength=len(self.cut_lengths))
        return Frames(lengths, self.cut_speakers, self.position[rows])
