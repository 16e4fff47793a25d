"""`turnprobe extract` against a plain loop, each as a whole command from its start to its last write.

The loop is handed the cuts as WAVs. Ours also finds the cuts, checks its precision, and computes fbank and prosody.
Both use a GPU if there is one, and then the whole corpus; the baseline is then the quicker of float32 and autocast.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoConfig

from benchmarks.timing import Race, corpus, timed
from turnprobe import pipelines
from turnprobe.extract import Cache
from turnprobe.extract.frames import Timing, pool_mean

WHISPER, WAV2VEC2 = "openai/whisper-small", "facebook/wav2vec2-base-960h"
ON_A_CPU = ((WHISPER, 40), (WHISPER, 160), (WAV2VEC2, 500))
ON_A_GPU = ((WHISPER, 100_000), (WAV2VEC2, 100_000))

_TIMINGS = {"whisper": Timing(50, 0), "wav2vec2": Timing(50, 12.5)}


def races() -> Iterator[Race]:
    for name, count in ON_A_GPU if torch.cuda.is_available() else ON_A_CPU:
        snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
        yield race(name, count)


def race(model: str, count: int) -> Race:
    """`model` is a name on the hub, or a folder."""
    on_gpu, stream = torch.cuda.is_available(), Path(model).name
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        cuts = pipelines.cuts(corpus(), audio=scratch / "wavs", limit=count)
        loop = [sys.executable, "-m", "benchmarks.plain_extraction", model, scratch / "wavs"]
        precisions = ["float32", "autocast"] if on_gpu else ["float32"]
        theirs = {precision: _seconds([*loop, scratch / precision, precision]) for precision in precisions}
        extract = [Path(sys.executable).with_name("turnprobe"), "extract", corpus(), scratch / "run"]
        ours = _seconds([*extract, "--encoder", model, "--limit", str(count)])

        cache, timing = Cache.open(scratch / "run"), _TIMINGS[AutoConfig.from_pretrained(model).model_type]
        cosines = np.array([_cosines(cache, stream, cut, scratch / "float32", timing) for cut in cuts["cut"]])
        note = (
            f"{cache.settings(stream)['precision']}; cosine {cosines.mean(axis=0).min():.5f} in the worst layer, "
            f"{cosines.min():.4f} in the worst cut; "
            + ", ".join(f"{precision} loop {seconds:.1f} s" for precision, seconds in theirs.items())
        )
    best = min(theirs, key=theirs.__getitem__)
    title = f"extract {stream}, {len(cuts)} cuts"
    return Race(title, f"transformers, {best}", theirs[best], ours, 5 if on_gpu else 3, note)


def _seconds(command: list[str | Path]) -> float:
    return timed(partial(subprocess.run, command, check=True))[0]


def _cosines(cache: Cache, stream: str, cut: str, plain: Path, timing: Timing) -> list[float]:
    """Return each layer's mean frame cosine to what the loop saved."""
    found = []
    for layer, theirs in zip(cache.layers(stream), np.load(plain / f"{cut}.npy").astype(np.float32), strict=True):
        ours = cache.read(stream, layer, cut)
        pair = map(torch.from_numpy, (ours, pool_mean(theirs, timing, len(ours))))
        found.append(torch.cosine_similarity(*pair).mean().item())
    return found
