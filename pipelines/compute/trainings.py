"""Where trainings run: one after another on a GPU, and side by side on a CPU, which beats sharing each product."""

from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from turnprobe.extract.parallel import no_progress, process_pool
from turnprobe.pipelines.console import progress

if TYPE_CHECKING:
    import torch

# A process takes seconds to start, which a small job would never earn back.
_FEWEST_FRAMES_APART = 1_000_000
_MOST_PROCESSES = 9


@dataclass(frozen=True)
class Resources:
    """What one training gets."""

    device: "torch.device"
    alone: bool  # Then the terminal's progress bar is its own.


TrainingTask = Callable[[Resources], None]


def fields_only(instance: Any) -> tuple[type, tuple[Any, ...]]:
    """A dataclass's `__reduce__`, which sends workers its paths and settings, and never what it has read."""
    return type(instance), tuple(getattr(instance, entry.name) for entry in fields(instance))


def run_tasks(
    title: str, tasks: Sequence[TrainingTask], planned: int, frames: int, device: str | None, cores: int
) -> None:
    """Run what is left of `planned` tasks, which see `frames` in all.

    Threads follow the plan and not what is left, so that a resumed command rounds as an undisturbed one.
    """
    if not tasks:
        return
    from turnprobe.extract.devices import choose_device

    chosen = choose_device(device)
    apart = chosen.type == "cpu" and frames >= _FEWEST_FRAMES_APART
    processes = min(cores, planned, _MOST_PROCESSES) if apart else 1
    with (progress if planned > 1 else no_progress)(title, len(tasks)) as advance:
        if processes == 1:
            for task in tasks:
                _run(task, Resources(chosen, alone=True), cores)
                advance(1)
            return
        pool = process_pool(min(processes, len(tasks)), one_thread_each=False)
        try:
            futures = [pool.submit(_run, task, Resources(chosen, alone=False), cores // processes) for task in tasks]
            for future in as_completed(futures):
                future.result()
                advance(1)
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
        pool.shutdown()


def _run(task: TrainingTask, resources: Resources, threads: int) -> None:
    from turnprobe.extract.devices import memory_explained, torch_threads

    with torch_threads(threads), memory_explained("One batch of this training", resources.device):
        task(resources)
