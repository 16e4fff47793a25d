"""The curve: what the added stream is worth at each layer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.analysis.differences import differences
from turnprobe.extract.frames import DROPPED, classes_of
from turnprobe.pipelines.compute.jobs import Job
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.state import column_input
from turnprobe.pipelines.run.store import Contents, Key, Made
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.fitting import Fitted, Loaded, curve_rows, fit_split, joined, judges_of, layer_draws
from turnprobe.pipelines.study.readings import Reading
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.comparison import DETECTORS, Answers, Comparison
from turnprobe.probes.design import MOST_FIT_FRAMES, SHIFTS
from turnprobe.probes.splits import QUARTERS

UNGIVEN = "ungiven"  # the same comparison without the given streams
ALL_DRAWS, JUDGES_DRAWS, GROUP_DIFFERENCES = "all_draws", "judges_draws", "group_differences"

_BY_ROLE, _NO_ROLE = "recurring role", "others"
_FEWEST_IN_A_GROUP = 3
_GROUP_COLUMNS = {"group": str, "speakers": int, "metric": str, "quantity": str}
_GROUP_COLUMNS |= dict.fromkeys(("value", "low", "high"), float)
_SOLVER_ARRAYS = 100  # of a value for each frame and class, while a penalty is tuned
_BYTES_PER_REPORTED_FRAME = 200  # five comparisons of eight detectors, each with a logit and a decision


def wanted(study: Study, request: Request) -> Iterator[Key]:
    has_roles = study.design.protocol.rotates and study.state.roles.any()
    by = [*request.by, _BY_ROLE] if has_roles else request.by
    for added in request.added:
        for layer in request.layers_for(added):
            for reading, (detector, collar) in product(study.readings_of(layer, added), request.curve_settings()):
                if not reading.has_collar(collar):
                    continue
                key = comparison_key(study, "curve", reading, layer, added, detector, collar)
                if collar != study.design.collar:
                    yield key
                    continue
                key = replace(key, details=key.details | {"draws": "paired"})  # It replaces a result that has none.
                yield from (key, *(_by_group(key, column) for column in by))
                if study.given and detector == min(request.detectors or DETECTORS):
                    yield replace(key, kind=UNGIVEN)


def jobs(study: Study, keys: Sequence[Key]) -> Iterator[Job]:
    """All detectors and collars of one layer share a job, which loads it once."""
    together = defaultdict(list)
    for key in keys:
        together[*sources_of(study, key), key.details["reading"], key.kind == UNGIVEN].append(Declared(study, key))
    for declared in together.values():
        steps = [partial(_fit, declared, split) for split in study.splits]
        yield comparison_job(study, declared[0], steps, partial(_finish, declared))


def comparison_key(
    study: Study, kind: str, reading: Reading, layer: Source, added: Source, detector: str, collar: str
) -> Key:
    columns = {"encoder": layer.stream, "layer": layer.layer, "added": added.label, "reading": reading.name}
    order = [added.label != "prosody", added.label, reading.name, *study.place(layer), detector]
    order += [collar != study.design.collar, collar.zfill(3)]
    columns |= {"detector": detector, "collar": collar}
    return study.key(kind, columns, [layer, added, *study.given], order, reading.kind)


def _by_group(key: Key, column: str) -> Key:
    reads = key.reads if column == _BY_ROLE else sorted([*key.reads, column_input(column)])
    return replace(key, kind="groups", columns=key.columns | {"by": column}, reads=reads, order=[*key.order, column])


def sources_of(study: Study, key: Key) -> tuple[Source, Source]:
    """Return a comparison's layer and added stream."""
    return Source.of_layer(key.columns["encoder"], key.columns["layer"]), Source.parse(
        study.cache, key.columns["added"]
    )


def comparison_job(
    study: Study,
    declared: Declared,
    steps: Sequence[Callable[[Loaded], Any]],
    finish: Callable[[list[Any]], Made],
    effort: float = 1.0,
) -> Job:
    (layer, added), frames = sources_of(study, declared.key), len(declared.reading.rows)
    base, outputs = [layer] if declared.key.kind == UNGIVEN else [layer, *study.given], study.design.target.outputs
    fit_columns = 4 * study.dims_of(*base) + 5 * (SHIFTS + 2) * study.dims_of(added) + _SOLVER_ARRAYS * (outputs - 1)
    step_bytes = 4 * min(MOST_FIT_FRAMES, frames) * fit_columns + study.size_of(added, frames=frames)
    scored_bytes = _BYTES_PER_REPORTED_FRAME * outputs * frames * len(study.splits) / QUARTERS
    loaded_bytes = study.size_of(*base, added, frames=frames) + scored_bytes
    return Job(partial(_load, declared, base, added), steps, finish, loaded_bytes, step_bytes, effort)


def _load(declared: Declared, base: list[Source], added: Source) -> Loaded:
    return [declared.frames(source) for source in base], declared.frames(added)


def _fit(declared: list[Declared], split: int, loaded: Loaded) -> list[Fitted]:
    settings = [(one.key.columns["detector"], one.key.columns["collar"]) for one in declared]
    return fit_split(declared[0].design, settings, split, loaded)


def _finish(declared: list[Declared], by_split: list[list[Fitted]]) -> Made:
    scored, made = ScoredFrames(declared[0].design), Made()
    for one, fitted in zip(declared, zip(*by_split, strict=True), strict=True):
        comparison, columns = joined(fitted), one.key.columns
        if one.key.kind == "groups":
            made.append((one.key, _group_tables(one, scored, comparison)))
            continue
        if one.key.kind == UNGIVEN:
            made.append((one.key, {ALL_DRAWS: scored.paired_draws(comparison)}))
            continue
        tables = {"curve": curve_rows(scored, fitted, columns["collar"])}
        if columns["detector"] == "logistic":
            tables["penalties"] = pd.DataFrame([{"split": split} | fit.penalties for split, fit in enumerate(fitted)])
        if columns["collar"] == scored.design.collar:
            tables["frames"] = _frame_table(one.reading, scored, comparison)
            tables["layer_draws"] = layer_draws(scored, comparison.alone, fitted[0].select_bits)
            judges, judging = judges_of(scored)
            tables[ALL_DRAWS] = scored.paired_draws(comparison)
            tables[JUDGES_DRAWS] = judges.paired_draws(comparison.map(partial(Answers.at, frames=judging)))
        made.append((one.key, tables))
    return made


def _group_tables(declared: Declared, scored: ScoredFrames, comparison: Comparison[Answers]) -> Contents:
    """Score the same detectors on each group's reported frames. One too small for an interval is left out."""
    by = declared.key.columns["by"]
    of_cut = declared.roles.replace("", _NO_ROLE) if by == _BY_ROLE else declared.column(by)
    numbers, groups = pd.factorize(of_cut, sort=True)
    of_frame = numbers[declared.cut_of_frame()[scored.rows]]
    rows, draws = [], {}
    for number, group in enumerate(groups):
        if not group or (inside := scored.scorable(of_frame == number, _FEWEST_IN_A_GROUP)) is None:
            continue
        of_group = ScoredFrames(scored.design, scored.rows[inside])
        draws[group] = scored.paired_draws(comparison, inside)
        table = of_group.gain_table(comparison.map(partial(Answers.at, frames=inside)))
        rows += [(group, of_group.speakers, *row) for row in table.itertuples(index=False)]
    pairs = [
        row
        for first, second in combinations(draws, 2)
        for row in differences(draws[first], draws[second], {"first": first, "second": second}, scored.design.seed)
    ]
    tables = {"groups": pd.DataFrame(rows, columns=list(_GROUP_COLUMNS)).astype(_GROUP_COLUMNS)}
    return tables | {GROUP_DIFFERENCES: pd.DataFrame(pairs)} if pairs else tables


def _frame_table(reading: Reading, scored: ScoredFrames, comparison: Comparison[Answers]) -> pd.DataFrame:
    frames = pd.DataFrame({"row": reading.rows[scored.rows]})
    for name, answers in (("alone", comparison.alone), ("joint", comparison.joint)):
        frames[f"{name}_fires"] = answers.fires
        by_output = {f"{name}_logit{n or ''}": logits for n, logits in enumerate(np.atleast_2d(answers.logits))}
        frames = frames.join(pd.DataFrame(by_output))
    return frames[classes_of(scored.labels()) != DROPPED].sort_values("row")
