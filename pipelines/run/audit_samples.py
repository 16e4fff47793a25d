"""Which frames an audit encodes again, for turn ends and for each other target."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from turnprobe.extract.cache.layout import TURNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.writer import create_cache, write_table
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Ints, rng_for
from turnprobe.pipelines.options import PathLike
from turnprobe.pipelines.run import files
from turnprobe.pipelines.run.audit import PLACEBO, PREFIXES, RECORD, SAMPLE, TARGETS, Audit, prefixes_for
from turnprobe.pipelines.run.files import read_note, write_json
from turnprobe.pipelines.run.predicted import Predicted, labels_digest
from turnprobe.pipelines.run.staging import remove
from turnprobe.pipelines.run.state import RunState
from turnprobe.probes import audit_cuts
from turnprobe.probes.pauses import Pauses
from turnprobe.probes.sampling import draw_sample
from turnprobe.probes.targets.conversation import HOLD_SHIFT
from turnprobe.probes.targets.target import Target

Targets = Mapping[str, Target]  # by source


def asked_targets(cache: Cache, predict: PathLike | None, kind: str) -> Targets:
    """Return `predict`, and those by frame or pause that have results and can still be read."""
    targets = {}

    def add(results_folder: Path, source: PathLike, kind: str) -> Target:
        state = RunState.of(cache, results_folder)
        predicted = Predicted.read(state, source, kind)
        if (target := predicted.target(state)).pooled is None and not predicted.is_default:
            targets[predicted.source] = target
        return target

    for manifest in sorted(cache.run.glob(f"{files.TARGETS}/*/{files.MANIFEST}")):
        if probed := read_note(manifest).get("probe", {}).get("target"):
            with suppress(UserError):
                add(manifest.parent, probed["source"], probed["kind"])
    if predict and add(cache.run, predict, kind).pooled is not None:
        raise UserError(f"{predict} labels whole cuts, so it has no streaming reading. Leave out --predict.")
    return targets


def planned(cache: Cache, folder: Path, settings: dict[str, int]) -> Audit:
    """Begin an audit. That of turns serves turn ends, the endpointer and hold-shift."""
    cuts, sample, tables, targets = cache.cuts, pd.DataFrame({"row": np.empty(0, int), "scored": False}), {}, {}
    if not len(chosen := audit_cuts.choose_cuts(cuts, settings["cuts"])):
        raise UserError(f"{cache.run} has no cut long enough to audit. Extract more recordings.")
    if cache.task == TURNS:
        sample = _sample(Predicted().target(RunState(cache)), chosen, settings["frames"])
        queries = Pauses(cuts, cache.pauses, cache.offsets, chosen).query_rows
        tables = {
            PREFIXES: audit_cuts.prefix_cuts(cuts, cache.offsets, np.concatenate([sample["row"], queries])),
            PLACEBO: audit_cuts.placebo_cuts(cuts.iloc[chosen], cache.pauses),
        }
        targets = {HOLD_SHIFT: Predicted(HOLD_SHIFT).target(RunState(cache))}
    tables = {name: table for name, table in tables.items() if len(table)}
    (folder / RECORD).unlink(missing_ok=True)
    for name, table in tables.items():
        create_cache(folder / name, table, cache.pauses[:0], {"made_by": "audit"})
    folder.mkdir(exist_ok=True)
    write_table(folder / SAMPLE, sample)
    record = {"id": uuid.uuid4().hex, "cut_checksum": cache.attributes["cut_checksum"], "cache": cache.id}
    record |= {"settings": settings, "caches": list(tables), "streams": {}, "chosen": chosen.tolist()}
    return with_targets(Audit(cache, folder, record), targets)


def lacking_samples(audit: Audit, targets: Targets) -> dict[str, pd.DataFrame]:
    chosen, frames = np.array(audit.record["chosen"]), audit.record["settings"]["frames"]
    lacking = (name for name, target in targets.items() if prefixes_for(labels_digest(target)) not in audit.caches)
    return {name: sample for name in lacking if len(sample := _sample(targets[name], chosen, frames))}


def with_targets(audit: Audit, targets: Targets) -> Audit:
    """Give each target a sample, in place of any that was drawn for its earlier labels."""
    cache, known = audit.cache, audit.record.setdefault(TARGETS, {})
    for name, sample in lacking_samples(audit, targets).items():
        known[name] = prefixes_for(labels_digest(targets[name]))
        table = audit_cuts.prefix_cuts(cache.cuts, cache.offsets, sample["row"].to_numpy())
        create_cache(audit.folder / known[name], table, cache.pauses[:0], {"made_by": "audit"})
        write_table(audit.folder / known[name] / SAMPLE, sample)
    write_json(audit.folder / RECORD, audit.record)
    for folder in audit.folder.glob(f"{TARGETS}/*"):
        if prefixes_for(folder.name) not in known.values():
            remove(folder)
    return Audit(cache, audit.folder, audit.record)


def _sample(target: Target, chosen: Ints, frames: int) -> pd.DataFrame:
    rows, scored = draw_sample(target, chosen, frames, rng_for("audit", "frames"))
    return pd.DataFrame({"row": rows, "scored": scored})
