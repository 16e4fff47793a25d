"""`turnprobe probe`: from a cache to result tables and a report."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from turnprobe.analysis.bootstrap import DRAWS
from turnprobe.analysis.tables import Tables
from turnprobe.extract.cache.layout import TURNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.compute.jobs import scheduler_for
from turnprobe.pipelines.console import say
from turnprobe.pipelines.options import Names, listed, require_choice
from turnprobe.pipelines.reporting import write_report
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.files import MANIFEST, PathLike, as_path, read_json
from turnprobe.pipelines.run.locks import working_in
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.study import baselines, checks, curve, features, reconstruction, selection, similarity
from turnprobe.pipelines.study.publishing import publish
from turnprobe.pipelines.study.readings import explain_readings
from turnprobe.pipelines.study.request import Request, group_columns
from turnprobe.pipelines.study.scoring import Panel
from turnprobe.pipelines.study.study import Study
from turnprobe.probes import design
from turnprobe.probes.reconstruction import MOST_FIT_FRAMES

_WORTH_AN_EARLY_REPORT_SECONDS = 60
_PLANS = {
    "curve": curve.plan,
    "audit": checks.plan,
    "baselines": baselines.plan,
    "reconstruction": reconstruction.plan,
    "features": features.plan,
    "selection": selection.plan,
    "similarity": similarity.plan,
}


def probe(
    run: PathLike,
    *,
    only: Names = None,
    encoders: Names = None,
    layers: Names = None,
    detectors: Names = None,
    collars: Names = None,
    add: Names = None,
    given: Names = None,
    by: Names = None,
    protocol: str = "strict",
    seed: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_curve: Callable[[Tables], object] | None = None,
) -> Tables:
    """Run what is asked for and not yet done, write the tables and the report, and return the tables by name.

    `on_curve` gets the tables as soon as the curve is among them.
    """
    require_choice("protocol", protocol, design.PROTOCOLS)
    cache = Cache.open(as_path(run)).require_task(TURNS, "probe")
    held = tuple(Source.parse(cache, text) for text in sorted(listed(given)))
    study = Study(cache.run.absolute(), as_path(out or run).absolute(), seed, protocol, held)
    request = Request.read(cache, only, encoders, layers, detectors, collars, add)
    request = replace(request, by=group_columns(cache, by))
    for source in (*request.layers, *request.added, *held):
        cache.require_finished(source.stream, source.layer)
    panel = Panel(study.design)

    with working_in(study.folder, "probe"), scheduler_for(jobs, scheduler, study.run) as workers:
        claim_folder(study, overwrite)
        unusable = len(study.design.usable) - study.design.usable.sum()
        say(
            f"Protocol {protocol}, seed {seed}: reporting on {panel.size} of {study.design.usable.sum()} speakers."
            + (f" Left out {unusable} more who lack frames of one class." if unusable else "")
        )
        record_study(study, panel)
        explain_readings(study, request)
        # The curve comes first and alone, so that it can be read early. The rest share the cores to the end.
        rest = [part for part in request.parts() if part != "curve"]
        tables: Tables = {}
        for parts in filter(None, (["curve"] * ("curve" in request.parts()), rest)):
            began, title = time.monotonic(), parts[0] if len(parts) == 1 else "the rest"
            if planned := [job for part in parts for job in _PLANS[part](study, request)]:
                workers.run(title, sorted(planned, key=lambda job: len(job.steps) > 1), study.parts.keep)
                record_study(study, panel, {title: round(time.monotonic() - began, 1)})
            if planned or not tables:
                tables = publish(study)
            if parts == ["curve"] and on_curve:
                on_curve(tables)
            if parts == rest or not rest or (planned and time.monotonic() - began > _WORTH_AN_EARLY_REPORT_SECONDS):
                write_report(study.folder)
    return tables


def claim_folder(study: Study, overwrite: bool) -> None:
    """Keep rows made under different settings apart, and drop those of a stream that was since replaced."""
    path = study.parts.folder / run_folder.STUDY
    wanted = {
        "--seed": study.seed,
        "--protocol": study.protocol,
        "--given": ",".join(source.label for source in study.given) or "(none)",
        "the cuts of checksum": study.cache.attributes["cut_checksum"],
    }
    held = read_json(path)
    if not held and study.folder.resolve() != study.run.resolve():
        if any(study.parts.folder.glob("[!.]*")):
            raise UserError(f"{study.parts.folder} holds other files. Give --out another folder.")
        if not overwrite:
            run_folder.refuse_foreign([study.folder / MANIFEST, *run_folder.output_paths(study.folder, TURNS)])
    if (differing := [name for name in held if held[name] != wanted[name]]) and study.parts.finished():
        if not overwrite:
            name = differing[0]
            raise UserError(
                f"{study.folder} holds results made with {name} {held[name]}, and this command has {wanted[name]}. "
                "Send these to another folder with --out, or replace those with --overwrite."
            )
        run_folder.remove_results(study.folder)
    if study.parts.drop_stale(study.stream_ids):
        say("Dropped the results of streams that have been replaced since.")
    run_folder.write_json(path, wanted)


def record_study(study: Study, panel: Panel, seconds: dict[str, float] | None = None) -> None:
    speakers = pd.factorize(study.cache.cuts["speaker"], sort=True)[1]
    settings: dict[str, Any] = {
        "protocol": study.protocol,
        "seed": study.seed,
        "given": [source.label for source in study.given],
        "usable_speakers": int(study.design.usable.sum()),
        "reported_speakers": panel.size,
        "bootstrap_draws": DRAWS,
        "interval_tail": panel.tail,
        "shifts": design.SHIFTS,
        "most_fit_frames": {
            "detectors": design.MOST_FIT_FRAMES,
            "reconstruction": MOST_FIT_FRAMES,
            "similarity": similarity.MOST_FIT_FRAMES,
        },
        "most_closely_scored_frames": design.MOST_CLOSELY_SCORED_FRAMES,
        "audit": study.audit.summary() if study.audit else None,
        "seconds": read_json(study.folder / MANIFEST).get("probe", {}).get("seconds", {}) | (seconds or {}),
        "versions": run_folder.versions("numpy", "scipy", "scikit-learn", "dask"),
        "splits": [{role: list(speakers[own]) for role, own in vars(split).items()} for split in study.design.splits],
    }
    run_folder.record_cache(study.cache, study.folder)
    run_folder.update_manifest(study.folder, probe=settings)
