"""The frames on which a result is fitted and scored, in the offline reading and in each kind of streaming one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from turnprobe.extract.frames import Ints
from turnprobe.pipelines.run.audit import DELAYED, PLACEBO, SAMPLED
from turnprobe.pipelines.run.state import RunState
from turnprobe.probes.design import Design
from turnprobe.probes.layout import Frames
from turnprobe.probes.sampling import sampled, with_grace
from turnprobe.probes.targets.turn_ends import turn_end_frames, turn_end_target

OFFLINE = "offline"
AUDITED = "audited"  # for a result that reads the audit, but not through one reading of every frame
EVERY_FRAME = "every frame"  # offline, for a part that needs no labels, where the target has only some frames


@dataclass(frozen=True)
class Reading:
    kind: str
    design: Design

    @cached_property
    def rows(self) -> Ints:
        """Its frames, as rows of the cache; or for the placebo, of that one's cache."""
        return self.design.target.cache_rows

    @property
    def name(self) -> str:
        return "offline" if self.kind == OFFLINE else "streaming"

    def has_collar(self, collar: str | None = None) -> bool:
        return (self.kind == OFFLINE or collar in (None, self.design.collar)) and self.design.supports(collar)


def reading_of(state: RunState, whole: Design, kind: str, prefixes: str) -> Reading:
    target = whole.target
    if kind == SAMPLED and state.audit:
        target = sampled(target, *(state.audit.sample_of(prefixes)[name].to_numpy() for name in ("row", "scored")))
    elif kind == PLACEBO and state.audit:
        cuts = state.audit.caches[PLACEBO].cuts
        speakers = whole.frames.cut_speakers[pd.Index(state.cuts["cut"]).get_indexer(cuts["cut"])]
        target = turn_end_target(Frames(cuts["frames"].to_numpy(), speakers), turn_end_frames(cuts))
    elif kind == DELAYED:
        target = with_grace(target)
    elif kind == EVERY_FRAME:
        frames = Frames.of(state.cuts)
        target = replace(target, frames=frames, labels=np.zeros(len(frames.cut), np.int8), rows=None, pooled=None)
    return Reading(kind, whole if target is whole.target else whole.over(target))
