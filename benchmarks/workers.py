"""Two single-threaded Dask workers against one, on the whole default study."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.dask_processes import dask_cluster
from benchmarks.timing import WORK, Race, corpus, timed
from turnprobe import pipelines

_CUTS = 600


def races() -> Iterator[Race]:
    run = WORK / f"workers-{_CUTS}"
    pipelines.extract(corpus(), run, "openai/whisper-tiny", encoder_options={"window": 10}, limit=_CUTS, overwrite=True)
    seconds = []
    for workers in (1, 2):
        with dask_cluster(workers) as (address, _), tempfile.TemporaryDirectory() as scratch:
            seconds.append(timed(partial(pipelines.probe, run, out=Path(scratch), scheduler=address))[0])
    yield Race("whole study, two workers", "one worker", *seconds, 1.7, f"{_CUTS} cuts, 6 layers, with the report")
