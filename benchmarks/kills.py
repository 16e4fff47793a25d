"""Kill `extract` and `probe` at random moments, and compare what they end with against an undisturbed run."""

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


def run_whole(arguments: list) -> float:
    began = time.monotonic()
    subprocess.run([TURNPROBE, *map(str, arguments)], check=True, capture_output=True)
    return time.monotonic() - began


def run_killed(arguments: list, kills: int, longest_seconds: float) -> int:
    """Start the command again after each kill, then let it finish. Return how many kills met it still running."""
    landed = 0
    for seconds in rng_for(arguments[0]).uniform(0.1, 1, kills) * longest_seconds:
        try:
            subprocess.run([TURNPROBE, *map(str, arguments)], check=True, capture_output=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            landed += 1
    run_whole(arguments)
    return landed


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
    with tempfile.TemporaryDirectory() as scratch:
        whole, killed = Path(scratch) / "whole", Path(scratch) / "killed"
        encoder = [
            "--encoder",
            "openai/whisper-tiny",
            "--encoder-option",
            "window=10",
            "--layers",
            "0,2",
            "--limit",
            600,
        ]
        for command, share in (
            (lambda run: ["extract", corpus(), run, *encoder], 0.55),
            (lambda run: ["probe", run], 0.2),
        ):
            landed = run_killed(command(killed), 10, share * run_whole(command(whole)))
            assert_same_run(killed, whole)
            print(f"{command(killed)[0]}: killed {landed} times, and the results are identical.", flush=True)


if __name__ == "__main__":
    main()
