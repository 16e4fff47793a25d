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

import torch
from huggingface_hub import snapshot_download

from benchmarks.timing import Race, corpus, timed
from turnprobe import pipelines
from turnprobe.extract import Cache

CUTS = {"openai/whisper-small": 40, "facebook/wav2vec2-base-960h": 500}


def races() -> Iterator[Race]:
    on_gpu = torch.cuda.is_available()
    for name, count in (dict.fromkeys(CUTS, 100_000) if on_gpu else CUTS).items():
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
            stream = name.partition("/")[2]
            note = f"{len(cuts)} cuts, {Cache.open(run).settings(stream)['precision']}"
            yield Race(f"extract {stream}", "transformers, float32", *seconds, 5 if on_gpu else 3, note)
