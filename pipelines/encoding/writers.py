"""Who writes streams: this machine, or a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turnprobe.extract.writing import StreamWriter
from turnprobe.pipelines.compute.cluster import LOCAL, connected
from turnprobe.pipelines.compute.cluster_writing import ClusterWriter
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.encoding.streams import Writer


@contextmanager
def writer_for(scheduler: str | None, run: Path, device: str | None, cores: int) -> Iterator[Writer]:
    if not scheduler:
        yield StreamWriter(cores, progress)
        return
    with connected(scheduler, run, *_local_cluster(scheduler, device, cores)) as client:
        yield ClusterWriter(client)


def _local_cluster(scheduler: str, device: str | None, cores: int) -> tuple[int, int]:
    """Return the workers and threads of `--scheduler local`: a worker for each GPU in use, or else for each core."""
    if scheduler != LOCAL or device == "cpu":
        return cores, 1
    import torch

    from turnprobe.extract.devices import choose_device

    chosen = choose_device(device)
    workers = cores if chosen.type == "cpu" else torch.cuda.device_count() if str(chosen) == "cuda" else 1
    return workers, max(cores // workers, 1)
