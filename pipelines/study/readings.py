"""The two readings of a cache. The streaming one covers every frame where it can, and else the audit's sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from turnprobe.extract.frames import MAIN_COLLAR, Ints, Rows
from turnprobe.pipelines.console import say
from turnprobe.pipelines.run.audit import PREFIXES, known_delays, read_causally
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.design import Design
from turnprobe.probes.sampling import has_grace, sampled_frames

OFFLINE, DELAYED, SAMPLED = "offline", "delayed", "sampled"


@dataclass(frozen=True)
class View:
    study: Study
    kind: str = OFFLINE

    def __reduce__(self) -> tuple[Any, tuple[Study, str]]:
        return study_view, (self.study, self.kind)

    @property
    def reading(self) -> str:
        return "offline" if self.kind == OFFLINE else "streaming"

    @cached_property
    def rows(self) -> Ints:
        """Its frames, as rows of the cache."""
        if self.kind == SAMPLED and self.study.audit:
            return self.study.audit.sample["row"].to_numpy()
        return np.arange(self.study.cache.offsets[-1])

    @cached_property
    def design(self) -> Design:
        whole, frames = self.study.design, self.study.design.frames
        if self.kind == SAMPLED and self.study.audit:
            return whole.over(sampled_frames(frames, self.rows, self.study.audit.sample["scored"].to_numpy()))
        if self.kind == DELAYED:
            return whole.over(replace(frames, scored=has_grace(frames)))
        return whole

    def has_collar(self, collar: str) -> bool:
        return (self.kind == OFFLINE or collar == MAIN_COLLAR) and self.design.supports(collar)

    def read(self, source: Source) -> Rows:
        if self.kind == OFFLINE:
            return source.open(self.study.cache)
        return read_causally(self.study.cache, source, self.rows, self.design.frames.position)


def streaming_kind(study: Study, *sources: Source) -> str | None:
    """Return the view in which all of these are causal, if there is one."""
    if study.audit is None:
        return None
    unknown = [source for source in sources if known_delays(study.cache, source.stream, source.layer) is None]
    if all(study.audit.has(PREFIXES, source) for source in unknown):
        return SAMPLED if unknown else DELAYED
    return None


def views_of(study: Study, layer: Source, added: Source) -> list[View]:
    kind = streaming_kind(study, layer, added, *study.given)
    return [study_view(study, own) for own in (OFFLINE, kind) if own]


def study_view(study: Study, kind: str) -> View:
    """Share one view of each kind among a study's jobs, since each holds arrays as long as the cache."""
    return study.views.setdefault(kind, View(study, kind))


def explain_readings(study: Study, request: Request) -> None:
    for collar in {collar for _, collar in request.curve_settings() if not study.design.supports(collar)}:
        say(f"Leaving out collar {collar}: under it, some split lacks frames of one class.")
    if study.audit is None:
        say("This run has no audit, so it has only the offline reading. `turnprobe audit` adds the streaming one.")
        return
    sources = (*request.layers, *request.added, *study.given)
    for stream in dict.fromkeys(source.stream for source in sources if not streaming_kind(study, source)):
        imported = "imported_from" in study.stream_settings[stream]
        remedy = "its file stated no lookahead_ms" if imported else "run `turnprobe audit` again"
        say(f"{stream} has no streaming reading: {remedy}.")
    if streaming_kind(study, *sources) == SAMPLED and not study_view(study, SAMPLED).has_collar(MAIN_COLLAR):
        say("The audit's sample is too small for a streaming reading. Audit again with more --cuts or --frames.")
