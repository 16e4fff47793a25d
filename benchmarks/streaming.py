"""The large streaming Zipformer against the `zipformer` package, on the same random weights and cuts."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import soundfile
import torch
from loky import cpu_count

from benchmarks.timing import Race, corpus, timed
from tests.support.zipformer_package import LARGE, Reference
from turnprobe import pipelines
from turnprobe.extract.encoders.loading import load_encoder
from turnprobe.extract.encoders.runner import Runner
from turnprobe.extract.encoders.settling import settle_precision
from turnprobe.extract.fbank import fbank
from turnprobe.extract.frames import SAMPLE_RATE

CUTS = 48


def races() -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as scratch:
        pipelines.cuts(corpus(), audio=Path(scratch) / "wavs", limit=CUTS)
        clips = [soundfile.read(path, dtype="float32")[0] for path in sorted(Path(scratch).glob("wavs/*"))]
        package = Reference(LARGE)
        encoder, _ = load_encoder(f"zipformer:{package.save(Path(scratch) / 'large.pt')}")

    def theirs(some: list) -> None:
        for clip in some:
            package.layers(torch.from_numpy(fbank(clip)))

    theirs(clips[:4])  # It compiles its activations at first.
    their_seconds, _ = timed(lambda: theirs(clips))
    jobs = [[(row, clip, len(clip) / SAMPLE_RATE) for row, clip in enumerate(clips)]]
    for requested in ("float32", "auto"):
        with Runner(encoder, encoder.layers, torch.device("cpu"), cpu_count()) as runner:
            precision, _ = settle_precision(runner, requested, jobs[0][:4])
            seconds, _ = timed(lambda: list(runner.encode(jobs)))
        yield Race(f"large Zipformer, {requested}", "zipformer, float32", their_seconds, seconds, 1, str(precision))
