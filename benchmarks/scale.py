"""Time and memory of `extract` and `probe` at the size of `read-speech` and at ten times that, or at the cuts given.

The cuts are stretches of the synthetic calls, and the encoder is a stand-in with one layer of 768 columns.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import WORK
from tests.support.commands import TURNPROBE
from turnprobe import pipelines
from turnprobe.extract.fbank import fbank
from turnprobe.extract.frames import Floats, rng_for
from turnprobe.pipelines.demonstration import demo_corpus

_SECONDS_A_CUT, _SPEAKERS = 4.15, 125


class StandIn:
    frame_rate = 25
    _mixing = rng_for("mixing").normal(0, 0.1, (80, 768)).astype(np.float32)

    def __call__(self, samples: Floats) -> Floats:
        states = np.tanh((fbank(samples)[::4] + 8) / 4 @ self._mixing)
        return states + rng_for(samples[:50].tobytes()).random(states.shape, np.float32)


def measured(*arguments: object) -> tuple[float, float]:
    """Return a command's seconds, and the most gigabytes that it and its workers held together."""
    began, peak = time.monotonic(), 0
    with psutil.Popen([TURNPROBE, *map(str, arguments)], stdout=subprocess.DEVNULL) as command:
        while command.poll() is None:
            try:
                processes = (command, *command.children(recursive=True))
                peak = max(peak, sum(process.memory_info().rss for process in processes))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.1)
    assert command.returncode == 0
    return time.monotonic() - began, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cuts", type=int, nargs="*", default=[2_500, 25_000])
    counts = parser.parse_args().cuts
    turns = pipelines.cuts(demo_corpus(WORK))
    for count in counts:
        rng = rng_for(count)
        cuts = turns.iloc[rng.integers(len(turns), size=count)]
        start = (cuts["end"] - _SECONDS_A_CUT * rng.uniform(0.6, 1.4, count)).clip(lower=0).round(3)
        cuts = cuts.assign(cut=np.arange(count), start=start, speaker=[f"s{n % _SPEAKERS:03d}" for n in range(count)])
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            listing, run = Path(scratch) / "cuts.csv", Path(scratch) / "run"
            cuts.to_csv(listing, index=False)
            commands = (("extract", listing, run, "--encoder", "python:benchmarks.scale:StandIn"), ("probe", run))
            for command in commands:
                (seconds, gigabytes), (again, _) = measured(*command), measured(*command)
                print(
                    f"{command[0]}, {count:,} cuts: {seconds:.0f} s, {gigabytes:.1f} GB. Again: {again:.1f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
