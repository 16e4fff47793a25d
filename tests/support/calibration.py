"""One trial of the calibration: does the verdict find what was planted, and nothing else?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tests.support.simulation import among_idle_columns, drifting_noise, rotated, simulate, widened
from turnprobe.analysis.verdicts import verdict_table
from turnprobe.extract.frames import rng_for
from turnprobe.pipelines.study.fitting import curve_rows, fit_split
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.probes.comparison import DETECTORS
from turnprobe.probes.design import PROTOCOLS, Design
from turnprobe.probes.sampling import draw_sample, sampled
from turnprobe.probes.units import Units

NARROW, WIDE = 12, 768

_FRAMES_OF_A_SAMPLE = 4
_DRIFT_BETWEEN_LAYERS = 0.4


@dataclass(frozen=True)
class Case:
    kinds: str  # of the added stream, as `Simulated.added` takes them
    speakers: int
    strength: float = 0.0
    dims: int = NARROW
    sampled: bool = False
    columns: int = 5
    layers: int = 1
    spread: bool = False  # whether the added columns are mixed, so that none holds much of a cue
    protocol: str = "strict"


def trial(case: Case, number: int, detectors: Sequence[str] = DETECTORS) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Take one simulated corpus through the code that `probe` runs. Return its curve in bits, and its verdicts."""
    rng = rng_for("calibration", case.kinds, case.speakers, case.dims, case.sampled, case.columns, number)
    corpus = simulate(case.speakers, rng)
    frames, layer, added = corpus.frames, corpus.layer, corpus.added(case.kinds, rng, case.strength)
    design = Design(frames.target, PROTOCOLS[case.protocol], number, _units(case, frames.cut_speakers))
    added = among_idle_columns(added, case.columns, rng)
    if case.spread:
        added = rotated(added, rng)
    if case.sampled:
        rows, is_scored = draw_sample(design.target, np.arange(len(frames.cut_lengths)), _FRAMES_OF_A_SAMPLE, rng)
        design, layer, added = design.over(sampled(design.target, rows, is_scored)), layer[rows], added[rows]
    if case.dims > NARROW:
        layer = widened(layer, design.frames.speaker, case.dims, rng)

    layers = [layer]
    while len(layers) < case.layers:
        layers.append(layers[-1] + _DRIFT_BETWEEN_LAYERS * drifting_noise(*layer.shape, rng))
    return judged(design, layers, added, detectors)


def judged(
    design: Design, layers: Sequence[np.ndarray], added: np.ndarray, detectors: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    scored, tables = ScoredFrames(design), {}
    for depth, layer in enumerate(layers):
        settings = [(detector, design.collar) for detector in detectors]
        by_split = [fit_split(design, settings, split, ([layer], added)) for split in range(len(design.splits))]
        for detector, fitted in zip(detectors, zip(*by_split, strict=True), strict=True):
            tables[str(depth), detector] = curve_rows(scored, fitted, metrics=("bits",))
    bits = pd.concat(tables, names=["layer", "detector"]).reset_index().assign(encoder="", added="", reading="")
    return bits, verdict_table(bits, scored.speakers, scored.bootstrap.size)


def _units(case: Case, speakers: np.ndarray) -> Units:
    """Speakers come in calls where a cue ties them together, and otherwise each has recordings of their own."""
    kinds = case.kinds.split("+")
    recordings = speakers // 2 if "shared" in kinds or "one side" in kinds else speakers
    roles = np.where(("one side" in kinds) & (speakers % 2 == 1), "agent", "")
    return Units.of(speakers, pd.Series(recordings), pd.Series(roles))
