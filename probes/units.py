"""Speakers who are not independent of one another, and so are dealt and resampled together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from turnprobe.extract.frames import Ints

# The draws from fewer units cannot span 95%: all of 5 lie on one side of the truth in 6% of corpora.
FEWEST_UNITS = 6


@dataclass(frozen=True)
class Units:
    """Two ways to number each speaker's unit, from 0."""

    by_recording: Ints  # Speakers who are heard in exactly the same recordings share one.
    by_role: Ints  # The same, but all who may be one recurring person share one instead.

    @classmethod
    def of(cls, speakers: Ints, recordings: pd.Series, roles: pd.Series) -> "Units":
        """Each has a value per cut. A role is "" for a speaker who is nobody but themselves."""
        heard_in = recordings.groupby(speakers).agg(frozenset)
        role = roles.groupby(speakers).first()
        return cls(pd.factorize(heard_in)[0], pd.factorize(heard_in.where(role == "", role))[0])

    @classmethod
    def apart(cls, speakers: int) -> "Units":
        return cls(np.arange(speakers), np.arange(speakers))

    def resampled(self, speakers: Ints) -> Ints:
        """Return the unit of each of these, in the most cautious numbering that leaves enough units."""
        present = np.flatnonzero(np.bincount(speakers))
        for numbers in (self.by_role, self.by_recording):
            if len(np.unique(numbers[present])) >= FEWEST_UNITS:
                return numbers[speakers]
        return speakers
