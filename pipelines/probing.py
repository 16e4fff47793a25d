"""`turnprobe probe`: from a cache to result tables and a report."""

import time
from collections.abc import Callable

from turnprobe.analysis.tables import Tables
from turnprobe.analysis.units import units_sentence
from turnprobe.extract.cache.layout import TURNS, UTTERANCES
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Kind
from turnprobe.pipelines.compute.jobs import scheduler_for
from turnprobe.pipelines.console import say
from turnprobe.pipelines.options import Names, PathLike, as_path, command, listed, require_choice
from turnprobe.pipelines.reporting import write_report
from turnprobe.pipelines.run.audit import SAMPLED
from turnprobe.pipelines.run.files import METADATA, output_files
from turnprobe.pipelines.run.locks import working_in
from turnprobe.pipelines.run.metadata import kept_metadata, metadata_bytes, read_metadata
from turnprobe.pipelines.run.ownership import OwnFiles
from turnprobe.pipelines.run.predicted import Predicted, results_folder
from turnprobe.pipelines.run.results_folder import check_results_folder, open_store
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.state import RunState
from turnprobe.pipelines.study import making
from turnprobe.pipelines.study.publishing import probe_section, publish, wording_of
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Settings, Study
from turnprobe.probes.design import PROTOCOLS
from turnprobe.probes.targets.kinds import AUTO

_WORTH_AN_EARLY_REPORT_SECONDS = 60


@command()
def probe(
    run: PathLike,
    *,
    predict: PathLike | None = None,
    kind: str = AUTO,
    only: Names = None,
    encoders: Names = None,
    layers: Names = None,
    detectors: Names = None,
    collars: Names = None,
    add: Names = None,
    given: Names = None,
    by: Names = None,
    metadata: PathLike | None = None,
    protocol: str = "strict",
    seed: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_curve: Callable[[Tables], object] | None = None,
) -> Tables:
    """Run what is asked for and not yet done, write the tables and the report, and return the tables by name.

    `predict` names the target, if not turn ends. `on_curve` gets the tables as soon as the curve is among them.
    """
    require_choice("protocol", protocol, PROTOCOLS)
    cache = Cache.open(as_path(run)).require_task(TURNS, "probe", or_else=UTTERANCES)
    folder = results_folder(run, predict, out).absolute()
    described = read_metadata(as_path(metadata), cache.cuts) if metadata else kept_metadata(folder, cache.run)
    predicted = Predicted.read(RunState(cache, described), predict, kind)
    given_labels = tuple(Source.parse(cache, text).label for text in sorted(listed(given)))
    settings = Settings(seed, protocol, given_labels, predicted)
    study = Study(cache.run.absolute(), settings, described)
    request = Request.read(study, only, encoders, layers, detectors, collars, add, by)
    for source in (*request.layers, *request.added, *study.given):
        cache.require_finished(source.stream, source.layer)
    _explain(study, request)
    # The curve comes first and alone, so that it can be read early. The rest share the cores to the end.
    rest = [part for part in request.parts() if part != "curve"]
    stages = {"curve": making.wanted(study, request, ["curve"])} if "curve" in request.parts() else {}
    if rest:
        stages[rest[0] if len(rest) == 1 else "the rest"] = making.wanted(study, request, rest)

    with working_in(folder, "probe"):
        check_results_folder(folder, study.state, settings.options(), overwrite)
        files = OwnFiles(folder)
        files.require_own([METADATA] if metadata and not overwrite else [])
        with scheduler_for(jobs, scheduler, study.run) as workers:
            store, tables = open_store(folder, study.state, settings.options()), Tables()
            lost = making.lost(study, store, [key for keys in stages.values() for key in keys])
            for title, keys in stages.items():
                began, is_first, is_last = time.monotonic(), title == next(iter(stages)), title == list(stages)[-1]
                pending = [key for key in keys if overwrite or not store.has(key)] + (lost if is_first else [])
                making.make(study, store, workers, title, pending)
                seconds = time.monotonic() - began
                if is_first and overwrite:
                    files.take_over([*output_files(TURNS), METADATA] if metadata else output_files(TURNS))
                if is_first and metadata and described:
                    files.write(METADATA, metadata_bytes(described))
                if pending or is_first:
                    tables = publish(study, store, folder, {title: round(seconds, 1)} if pending else None)
                if title == "curve" and on_curve:
                    on_curve(tables)
                if is_last or seconds > _WORTH_AN_EARLY_REPORT_SECONDS:
                    write_report(folder)
    return tables


def _explain(study: Study, request: Request) -> None:
    """Say whom the study reports on, and what it leaves out."""
    usable, scored = study.design.usable, ScoredFrames(study.design)
    is_default, wording = study.settings.predicted.is_default, wording_of(study)
    for sentence in () if is_default else (*wording.notes, wording.description()):
        say(sentence)
    told = (
        f"Protocol {study.settings.protocol}, seed {study.settings.seed}: reporting on "
        f"{scored.speakers} of {usable.sum()} speakers."
    )
    lacked = "frames of one class" if is_default else "a label"
    say(told if usable.all() else f"{told} Left out {(~usable).sum()} more who lack {lacked}.")
    if about_units := units_sentence(probe_section(study)):
        say(about_units)
    for collar in {collar for _, collar in request.curve_settings() if not study.design.supports(collar)}:
        say(f"Leaving out collar {collar}: under it, some split lacks frames of one class.")
    if not study.can_stream:
        return
    if study.state.audit is None:
        say("This run has no audit, so it has only the offline reading. `turnprobe audit` adds the streaming one.")
        return
    again = "again" if is_default else "with the same --predict, and then `probe` again"
    sources = (*request.layers, *request.added, *study.given)
    for stream in dict.fromkeys(source.stream for source in sources if not study.streaming_kind(source)):
        imported = study.state.streams[stream].kind == Kind.IMPORTED
        remedy = "its file stated no lookahead_ms" if imported else f"run `turnprobe audit` {again}"
        say(f"{stream} has no streaming reading: {remedy}.")
    if study.streaming_kind(*sources) == SAMPLED and not study.reading(SAMPLED).has_collar():
        say("The audit's sample is too small for a streaming reading. Audit again with more --cuts or --frames.")
