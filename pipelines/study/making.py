"""Making results from their keys: those that a command asks for, and any that a folder has lost."""

from collections.abc import Collection, Sequence
from types import ModuleType

from turnprobe.extract.errors import UserError
from turnprobe.pipelines.compute.jobs import Scheduler
from turnprobe.pipelines.console import say
from turnprobe.pipelines.run.store import Key, Store
from turnprobe.pipelines.study import (
    baselines,
    checks,
    curve,
    endpointers,
    features,
    raw_rival,
    reconstruction,
    selection,
    similarity,
)
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.study import Study

# Each part of `probe`, a module with `wanted(study, request)` and `jobs(study, keys)`, and the kinds that it makes.
_PARTS: list[tuple[str, ModuleType, tuple[str, ...]]] = [
    ("curve", curve, ("curve", "groups", curve.UNGIVEN)),
    ("curve", raw_rival, ("rival",)),
    ("audit", checks, ("audit",)),
    ("baselines", baselines, ("baseline",)),
    ("reconstruction", reconstruction, ("reconstruction",)),
    ("features", features, ("features",)),
    ("selection", selection, ("selection",)),
    ("similarity", similarity, ("similarity",)),
]


def wanted(study: Study, request: Request, parts: Collection[str]) -> list[Key]:
    return [key for name, part, _ in _PARTS if name in parts for key in part.wanted(study, request)]


def lost(study: Study, store: Store, asked: Sequence[Key]) -> list[Key]:
    """Return the results that the folder had, still ought to have, and that this command does not ask for anyway."""
    keys, slots = [], {key.slot for key in asked}
    for key in store.lost():
        if key.slot in slots or not _is_possible(study, key):
            continue
        if key.kind != "audit":
            keys.append(key)
        # A check from an earlier release does not say which frames it was made on.
        elif study.state.audit and (
            declared := checks.check_key(study, study.state.audit, checks.layer_of(key), key.columns["check"])
        ):
            keys.append(declared)
    return keys


def _is_possible(study: Study, key: Key) -> bool:
    """An earlier method's splits may have had frames or pauses where today's have none."""
    if key.kind == "endpoint":
        try:
            endpointers.pauses_of(Declared(study, key))
        except UserError as error:
            say(f"Leaving out endpointing. {error}")
            return False
    return "collar" not in key.columns or study.reading(key.details["reading"]).has_collar(key.columns["collar"])


def make(study: Study, store: Store, scheduler: Scheduler, title: str, keys: Sequence[Key]) -> None:
    jobs = [job for _, part, kinds in _PARTS for job in part.jobs(study, [k for k in keys if k.kind in kinds])]
    if jobs:  # A job of one long step begins early, or it would end alone.
        scheduler.run(title, sorted(jobs, key=lambda job: len(job.steps) > 1), store.keep)
    for key in (key for key in keys if key.kind == "endpoint"):
        store.keep([(key, endpointers.make(study, key, scheduler))])
