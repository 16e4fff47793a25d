"""Kill `extract` and `probe` at random moments, and compare what they end with against an undisturbed run."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import corpus
from turnprobe.extract import Cache
from turnprobe.extract.frames import rng_for

TURNPROBE = Path(sys.executable).with_name("turnprobe")

_KILLS_EACH = 10


def run_whole(arguments: list) -> float:
    began = time.monotonic()
    subprocess.run([TURNPROBE, *map(str, arguments)], check=True, capture_output=True)
    return time.monotonic() - began


def killed_after(arguments: list, seconds: float) -> bool:
    try:
        subprocess.run([TURNPROBE, *map(str, arguments)], check=True, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return True
    return False


def assert_same_run(found: Path, expected: Path) -> None:
    cache, wanted = Cache.open(found), Cache.open(expected)
    assert cache.streams() == wanted.streams()
    for stream in wanted.streams():
        for layer in wanted.layers(stream):
            np.testing.assert_array_equal(cache.read_layer(stream, layer), wanted.read_layer(stream, layer))
    tables = [{path.name: path.read_text() for path in run.glob("results/*.csv")} for run in (found, expected)]
    assert tables[0] == tables[1]
    if tables[0]:
        assert pd.read_parquet(found / "predictions.parquet").equals(pd.read_parquet(expected / "predictions.parquet"))


def main() -> None:
    """Each run is killed and started again until it finishes, and new runs follow until enough kills have landed."""
    encoder = ["--encoder", "openai/whisper-tiny", "--encoder-option", "window=10", "--layers", "2", "--limit", 300]
    commands = {"extract": lambda run: ["extract", corpus(), run, *encoder], "probe": lambda run: ["probe", run]}
    with tempfile.TemporaryDirectory() as scratch:
        whole, before = Path(scratch) / "whole", Path(scratch) / "before"
        before.mkdir()
        for name, command in commands.items():
            seconds, rng, kills = run_whole(command(whole)), rng_for(name), 0
            while kills < _KILLS_EACH:
                run = shutil.copytree(before, Path(tempfile.mkdtemp(dir=scratch)), dirs_exist_ok=True)
                while kills < _KILLS_EACH and killed_after(command(run), rng.uniform(0.1, 0.8) * seconds):
                    kills += 1
                run_whole(command(run))
                assert_same_run(run, whole)
            print(f"{name}: killed {kills} times, and the results are identical.", flush=True)
            shutil.copytree(whole, before, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
