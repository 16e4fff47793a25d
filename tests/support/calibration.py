"""One trial of the calibration: does the verdict find what was planted, and nothing else?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tests.support.simulation import WITHOUT_TIMING, simulate
from turnprobe.analysis.verdicts import VERDICT_KEYS, verdict_table
from turnprobe.extract.frames import rng_for
from turnprobe.pipelines.study.curve import inputs_for
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.probes.comparison import DETECTORS, Answers, Comparison, compare, make_detector
from turnprobe.probes.design import PROTOCOLS, Design
from turnprobe.probes.sampling import draw_sample, sampled_frames

SAMPLED = "strict, sampled"  # four frames a cut, as in the streaming reading of an encoder that does not stream

_WIDE_LAYER = 96


def trial(speakers: int, number: int, strength: float, protocol: str, detectors: Sequence[str] = DETECTORS) -> dict:
    """Take one simulated corpus through the code that `probe` runs. With no strength, kinds take turns."""
    rng = rng_for("calibration", speakers, number, strength > 0)
    corpus = simulate(speakers, rng, dims=_WIDE_LAYER) if protocol == SAMPLED else simulate(speakers, rng)
    kinds = "timing+noise" if strength else WITHOUT_TIMING[number % len(WITHOUT_TIMING)]
    loaded = [corpus.layer], corpus.added(kinds, rng, strength)
    design = Design(corpus.frames, PROTOCOLS[protocol.partition(",")[0]], seed=number)
    if protocol == SAMPLED:
        rows, is_scored = draw_sample(corpus.frames, np.arange(len(corpus.frames.cut_lengths)), 4, rng)
        design, loaded = (
            design.over(sampled_frames(corpus.frames, rows, is_scored)),
            ([corpus.layer[rows]], loaded[1][rows]),
        )
    scored, splits = ScoredFrames(design), [inputs_for(design, split, loaded) for split in range(len(design.splits))]
    tables = {}
    for name in detectors:
        comparison = Comparison.combine(
            [compare(inputs, make_detector(name, design)) for inputs in splits], Answers.join
        )
        tables[name] = scored.gain_table(comparison, metrics=("bits",))
    bits = pd.concat(tables, names=["detector"]).reset_index().assign(**dict.fromkeys(VERDICT_KEYS, ""))
    corrected = bits[bits["quantity"] == "gain_corrected"].set_index("detector")
    misses = (corrected["low"] > 0) | (corrected["high"] < 0)
    return {
        "protocol": protocol,
        "planted": "timing" if strength else "nothing",
        "speakers": speakers,
        "kinds": kinds,
        "helps": verdict_table(bits, scored.bootstrap.size)["verdict"].iloc[0] == "helps",
        **{f"excludes 0, {name}": misses[name] for name in detectors},
    }
