"""`turnprobe endpoint`: detectors scored as a voice agent would use them, on the pauses that it would meet."""

from turnprobe.analysis.tables import Tables
from turnprobe.extract.cache.layout import TURNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.pipelines.compute.jobs import scheduler_for
from turnprobe.pipelines.options import PathLike, as_path, command
from turnprobe.pipelines.reporting import write_report
from turnprobe.pipelines.run.files import output_files
from turnprobe.pipelines.run.locks import working_in
from turnprobe.pipelines.run.metadata import kept_metadata
from turnprobe.pipelines.run.ownership import OwnFiles
from turnprobe.pipelines.run.results_folder import check_results_folder, latest_settings, open_store
from turnprobe.pipelines.study import endpointers, making
from turnprobe.pipelines.study.declared import Declared
from turnprobe.pipelines.study.publishing import publish
from turnprobe.pipelines.study.study import Settings, Study


@command()
def endpoint(run: PathLike, *, out: PathLike | None = None, overwrite: bool = False, jobs: int | None = None) -> Tables:
    """Score a timer, prosody, and each encoder's best layer without and with prosody. Save the best for `detect`.

    The seed and protocol are those of the results already in the folder. Returns all of its tables.
    """
    cache, folder = Cache.open(as_path(run)).require_task(TURNS, "endpoint"), as_path(out or run).absolute()
    settings = Settings.read(latest_settings(folder, cache))
    study = Study(cache.run.absolute(), settings, kept_metadata(folder, cache.run))
    key = endpointers.wanted(study)
    endpointers.pauses_of(Declared(study, key))

    with working_in(folder, "probe"), scheduler_for(jobs, None, study.run) as scheduler:
        check_results_folder(folder, study.state, settings.options(), overwrite)
        store = open_store(folder, study.state, settings.options())
        pending = [key] if overwrite or not store.has(key) else []
        making.make(study, store, scheduler, "lost results", [*making.lost(study, store, [key]), *pending])
        if overwrite:
            OwnFiles(folder).take_over(output_files(TURNS))
        tables = publish(study, store, folder)
        write_report(folder)
    return tables
