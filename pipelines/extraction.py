"""`turnprobe extract`: from a corpus to the cache."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import pandas as pd

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import BASES_OF, TURNS
from turnprobe.pipelines.compute.cluster import LOCAL, connected
from turnprobe.pipelines.compute.cluster_writing import ClusterFiller
from turnprobe.pipelines.console import say
from turnprobe.pipelines.encoding.cut_plan import CutPlan
from turnprobe.pipelines.encoding.encoders import EncodeOptions, Request, fill_cache, forget_damage, requests_for
from turnprobe.pipelines.encoding.filling import Filler
from turnprobe.pipelines.encoding.specs import parse_options, parse_specs
from turnprobe.pipelines.options import Names, job_count, listed, require_choice
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.audio import audio_of
from turnprobe.pipelines.run.corpus_card import write_card
from turnprobe.pipelines.run.files import PathLike, as_path
from turnprobe.pipelines.run.locks import BusyError, cache_locked, require_idle, stream_locked, working_in
from turnprobe.probes.splits import too_small

PRECISIONS = ("auto", "float32", "bfloat16", "float16")

_PACKAGES = ("torch", "transformers", "zarr", "librosa", "praat-parselmouth", "silero-vad", "soundfile", "soxr")


def extract(
    corpus: PathLike,
    run: PathLike,
    encoders: PathLike | Iterable[PathLike] = (),
    *,
    layers: Names = None,
    encoder_options: Mapping[str, Any] | Iterable[str] | None = None,
    device: str | None = None,
    precision: str = "auto",
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    bases: Collection[str] | None = None,
    **corpus_options: Any,
) -> pd.DataFrame:
    """Cache `fbank`, `prosody` and each encoder's layers, resuming what is unfinished. Return the cuts.

    `corpus_options` are those of `CutPlan.read`. `bases` is for commands that keep a lighter cache of their own.
    """
    run, cores, specs = as_path(run), job_count(jobs), parse_specs(encoders)
    require_choice("precision", precision, PRECISIONS)
    options, plan = parse_options(encoder_options), CutPlan.read(corpus, **corpus_options)
    task = plan.options.cutting.task
    wish = EncodeOptions(listed(layers), precision, None if scheduler else device, options, overwrite, task)
    bases = BASES_OF[task] if bases is None else bases
    names = [spec.name for spec in specs]
    with working_in(run), ExitStack() as held:
        client = scheduler and held.enter_context(connected(scheduler, run, *_local_cluster(scheduler, device, cores)))
        with cache_locked(run):
            for name in names:
                held.enter_context(stream_locked(run, name))
            cache = plan.agreeing_cache(run, overwrite)
            if cache:
                forget_damage(cache, names)
            requests = requests_for(cache, specs, wish)
            if cache is None:
                require_idle(run, names)
                cache = plan.start_cache(run, cores)
        if cache.task == TURNS and (problem := too_small(cache.cuts["speaker"].nunique(), len(cache.cuts))):
            say(f"Warning: `probe` will refuse this run. {problem}")

        audio = audio_of(cache, plan.corpus)
        filler = ClusterFiller(client, cache, audio, bases) if client else Filler(cache, audio, cores, bases)
        _fill_beside_others(filler, requests, device)
        with cache_locked(run):
            whereabouts = {"corpus_location": str(as_path(corpus).absolute()), "reading": asdict(plan.options.reading)}
            cache_writer.update_cache(cache, whereabouts)
            write_card(cache)
            run_folder.record_cache(cache, run, versions=run_folder.versions(*_PACKAGES))
    if "prosody" in bases:
        say(f"{run} holds {', '.join(cache.streams())}.")
    return cache.cuts


def _local_cluster(scheduler: str, device: str | None, cores: int) -> tuple[int, int]:
    """Return the workers and threads of `--scheduler local`: a worker for each GPU, or without any, for each core."""
    if scheduler != LOCAL or device == "cpu":
        return cores, 1
    import torch

    workers = torch.cuda.device_count() or cores
    return workers, max(cores // workers, 1)


def _fill_beside_others(filler: Filler, requests: list[Request], device: str | None) -> None:
    """Whoever comes first writes the base streams. Another command does its encoders, and then sees to what is left."""
    cache, bases = filler.cache, filler.base
    for wait in (False, True):
        try:
            with stream_locked(cache.run, "fbank", wait):
                filler.base = bases
                forget_damage(cache, bases)
                return fill_cache(filler, requests, device)
        except BusyError:
            filler.base = ()
            fill_cache(filler, requests, device)
    return None
