"""Two single-threaded Dask workers against one, at extraction and on the whole default study."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.timing import WORK, Race, corpus, timed
from tests.support.dask_processes import dask_cluster
from turnprobe import pipelines

_ENCODER, _CUTS = "openai/whisper-tiny", 600


def races() -> Iterator[Race]:
    def extract(folder: str, address: str) -> None:
        pipelines.extract(corpus(), folder, _ENCODER, limit=_CUTS, scheduler=address)

    yield _race("extract", extract, f"{_CUTS} cuts, whisper-tiny")

    run = WORK / f"workers-{_CUTS}"
    pipelines.extract(corpus(), run, _ENCODER, encoder_options={"window": 10}, limit=_CUTS, overwrite=True)

    def probe(folder: str, address: str) -> None:
        pipelines.probe(run, out=folder, scheduler=address)

    yield _race("whole study", probe, f"{_CUTS} cuts, 6 layers, with the report")


def _race(name: str, command: Callable[[str, str], None], note: str) -> Race:
    seconds = []
    for count in (1, 2):
        # A core each. Otherwise a lone worker would compute prosody on the other's.
        with (
            dask_cluster(count, pinned=sys.platform == "linux") as (address, _),
            tempfile.TemporaryDirectory() as scratch,
        ):
            seconds.append(timed(partial(command, scratch, address))[0])
    return Race(f"{name}, two workers", "one worker", *seconds, 1.7, note)
