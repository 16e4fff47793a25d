"""`turnprobe extract` against a plain loop, each as a whole command from its start to its last write.

The loop is handed the cuts as WAVs. Ours also finds the cuts, checks its precision, and computes fbank and prosody.
Both use a GPU if there is one, and then the whole corpus.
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

from benchmarks.timing import Race, corpus, timed
from turnprobe import pipelines
from turnprobe.extract import Cache
from turnprobe.extract.frames import Timing, pool_mean

WHISPER, WAV2VEC2 = "openai/whisper-small", "facebook/wav2vec2-base-960h"
ON_A_CPU = ((WHISPER, 40), (WHISPER, 160), (WAV2VEC2, 500))
ON_A_GPU = ((WHISPER, 100_000), (WAV2VEC2, 100_000))

_TIMINGS = {WHISPER: Timing(50, 0), WAV2VEC2: Timing(50, 12.5)}


def races() -> Iterator[Race]:
    on_gpu = torch.cuda.is_available()
    for name, count in ON_A_GPU if on_gpu else ON_A_CPU:
        snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
        with tempfile.TemporaryDirectory() as scratch:
            wavs, plain, run = (Path(scratch) / part for part in ("wavs", "plain", "run"))
            cuts = pipelines.cuts(corpus(), audio=wavs, limit=count)
            options = ["--encoder", name, "--limit", str(count)]
            commands = (
                [sys.executable, "-m", "benchmarks.plain_extraction", name, wavs, plain],
                [Path(sys.executable).with_name("turnprobe"), "extract", corpus(), run, *options],
            )
            seconds = [timed(partial(subprocess.run, command, check=True))[0] for command in commands]
            cache, stream = Cache.open(run), name.partition("/")[2]
            cosines = np.array([_cosines(cache, stream, cut, plain, _TIMINGS[name]) for cut in cuts["cut"]])
            note = (
                f"{cache.settings(stream)['precision']}; cosine {cosines.mean(axis=0).min():.5f} in the worst layer, "
                f"{cosines.min():.4f} in the worst cut"
            )
            yield Race(
                f"extract {stream}, {len(cuts)} cuts", "transformers, float32", *seconds, 5 if on_gpu else 3, note
            )


def _cosines(cache: Cache, stream: str, cut: str, plain: Path, timing: Timing) -> list[float]:
    """Return each layer's mean frame cosine to what the loop saved."""
    found = []
    for layer, theirs in zip(cache.layers(stream), np.load(plain / f"{cut}.npy").astype(np.float32), strict=True):
        ours = cache.read(stream, layer, cut)
        pair = map(torch.from_numpy, (ours, pool_mean(theirs, timing, len(ours))))
        found.append(torch.cosine_similarity(*pair).mean().item())
    return found
