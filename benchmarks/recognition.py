"""The paired test of the ASR experiments against a plain one."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.timing import Race, timed
from turnprobe.analysis.asr.paired import DRAWS, resampled_sums
from turnprobe.extract.frames import rng_for


def races() -> Iterator[Race]:
    yield _bootstrap_race()


def _bootstrap_race() -> Race:
    """The plain loop is timed on a hundredth of the draws."""
    rng = rng_for("bootstrap")
    speakers, values = np.sort(rng.integers(500, size=50_000)), rng.integers(0, 12, (50_000, 10))
    floats = values.astype(np.float32)

    def plain() -> None:
        for _ in range(DRAWS // 100):
            _ = (
                rng.poisson(np.bincount(rng.integers(500, size=500), minlength=500)[speakers]).astype(np.float32)
                @ floats
            )

    ours, _ = timed(partial(resampled_sums, values, speakers, rng))
    return Race(
        "paired test, 50,000 utterances", "numpy's Poisson draws", 100 * timed(plain)[0], ours, 2, "100,000 draws"
    )
