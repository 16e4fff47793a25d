"""The frames on which a result is fitted and scored, in the offline reading and in each kind of streaming one."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from turnprobe.extract.frames import MAIN_COLLAR, Ints
from turnprobe.pipelines.run.audit import DELAYED, PLACEBO, SAMPLED
from turnprobe.pipelines.run.state import RunState
from turnprobe.probes.audit_cuts import frames_of
from turnprobe.probes.design import Design
from turnprobe.probes.sampling import has_grace, sampled_frames

OFFLINE = "offline"
AUDITED = "audited"  # for a result that reads the audit, but not through one reading of every frame


@dataclass(frozen=True)
class Reading:
    kind: str
    rows: Ints  # its frames, as rows of the cache; or for the placebo, of that one's cache
    design: Design

    @property
    def name(self) -> str:
        return "offline" if self.kind == OFFLINE else "streaming"

    def has_collar(self, collar: str = MAIN_COLLAR) -> bool:
        return (self.kind == OFFLINE or collar == MAIN_COLLAR) and self.design.supports(collar)


def reading_of(state: RunState, whole: Design, kind: str) -> Reading:
    frames = whole.frames
    if kind == SAMPLED and state.audit:
        rows, scored = (state.audit.sample[column].to_numpy() for column in ("row", "scored"))
        return Reading(kind, rows, whole.over(sampled_frames(frames, rows, scored)))
    if kind == PLACEBO and state.audit:
        placebo = state.audit.caches[PLACEBO]
        speakers = frames.cut_speakers[pd.Index(state.cuts["cut"]).get_indexer(placebo.cuts["cut"])]
        return Reading(kind, np.arange(placebo.offsets[-1]), whole.over(frames_of(placebo.cuts, speakers)))
    design = whole.over(replace(frames, scored=has_grace(frames))) if kind == DELAYED else whole
    return Reading(kind, np.arange(state.cache.offsets[-1]), design)
