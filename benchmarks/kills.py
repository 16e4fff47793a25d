"""Kill `extract` and `probe` at random moments, and compare what they end with against an undisturbed run."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.timing import corpus
from tests.support.commands import TURNPROBE
from tests.support.runs import assert_same_run
from turnprobe.extract.frames import rng_for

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
