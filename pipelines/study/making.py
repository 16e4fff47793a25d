"""Making results from their keys: those that a command asks for, and any that a folder has lost."""

from collections.abc import Iterable, Sequence
from types import ModuleType

from turnprobe.pipelines.compute.jobs import Scheduler
from turnprobe.pipelines.run.store import Key, Store
from turnprobe.pipelines.study import (
    baselines,
    checks,
    curve,
    endpointers,
    features,
    reconstruction,
    selection,
    similarity,
)
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.study import Study

# Each part of `probe` is a module with `wanted(study, request)` and `jobs(study, keys)`, with the kinds that it makes.
_PARTS: dict[str, tuple[ModuleType, tuple[str, ...]]] = {
    "curve": (curve, ("curve", "groups")),
    "audit": (checks, ("audit",)),
    "baselines": (baselines, ("baseline",)),
    "reconstruction": (reconstruction, ("reconstruction",)),
    "features": (features, ("features",)),
    "selection": (selection, ("selection",)),
    "similarity": (similarity, ("similarity",)),
}


def wanted(study: Study, request: Request, parts: Iterable[str]) -> list[Key]:
    return [key for part in parts for key in _PARTS[part][0].wanted(study, request)]


def lost(study: Study, store: Store, asked: Sequence[Key]) -> list[Key]:
    """Return the results that the folder had, still ought to have, and that this command does not ask for anyway."""
    keys, slots = [], {key.slot for key in asked}
    for key in store.lost():
        if key.slot in slots:
            continue
        if key.kind != "audit":
            keys.append(key)
        # A check from an earlier release does not say which frames it was made on.
        elif study.state.audit and (
            declared := checks.check_key(study, study.state.audit, checks.layer_of(key), key.columns["check"])
        ):
            keys.append(declared)
    return keys


def make(study: Study, store: Store, scheduler: Scheduler, title: str, keys: Sequence[Key]) -> None:
    jobs = [job for part, kinds in _PARTS.values() for job in part.jobs(study, [k for k in keys if k.kind in kinds])]
    if jobs:  # A job of one long step begins early, or it would end alone.
        scheduler.run(title, sorted(jobs, key=lambda job: len(job.steps) > 1), store.keep)
    for key in (key for key in keys if key.kind == "endpoint"):
        store.keep([(key, endpointers.make(study, key, scheduler))])
