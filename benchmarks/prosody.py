"""The prosody bank on one core. openSMILE's eGeMAPS descriptors are only a yardstick: they are other features."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import soundfile
from loky import ProcessPoolExecutor

from benchmarks.timing import Race, corpus, timed
from turnprobe import pipelines
from turnprobe.extract.frames import SAMPLE_RATE

CUTS = 150


def races() -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, env={"OMP_NUM_THREADS": "1"}) as alone:
        pipelines.cuts(corpus(), audio=folder, limit=CUTS)
        yield alone.submit(_on_one_core, Path(folder)).result()


def _on_one_core(folder: Path) -> Race:
    if hasattr(os, "sched_setaffinity"):  # Praat starts threads of its own.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import opensmile

    from turnprobe.extract.prosody.bank import prosody_bank

    clips = [soundfile.read(path, dtype="float32")[0] for path in sorted(folder.iterdir())]
    smile = opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02, opensmile.FeatureLevel.LowLevelDescriptors)
    seconds = []
    for compute in (smile.process_signal, prosody_bank):
        compute(clips[0], SAMPLE_RATE)
        seconds.append(timed(lambda compute=compute: [compute(clip, SAMPLE_RATE) for clip in clips])[0])
    speech = sum(map(len, clips)) / SAMPLE_RATE
    return Race("prosody bank, one core", "openSMILE eGeMAPS", *seconds, 4, f"{speech / seconds[1]:.0f}x real time")
