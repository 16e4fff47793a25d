"""How far each layer, alone, is behind its encoder's best."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from turnprobe.analysis.bootstrap import interval
from turnprobe.analysis.metrics import HIGHER_IS_BETTER
from turnprobe.analysis.tables import RAW_INPUT


@dataclass(frozen=True)
class LayerScores:
    encoder: str
    layer: str
    reading: str
    detector: str
    frames: str  # Only layers that were scored on the same frames are compared.
    # A column of draws for each metric, their `tail`, and the `select_bits` of speakers who are not among the draws.
    draws: pd.DataFrame


def behind_best(layers: Sequence[LayerScores]) -> pd.DataFrame:
    """The select speakers choose the best layer. The raw input is compared with the best of all encoders.

    Where it was scored on several sets of frames, the set that most layers share is taken.
    """
    rows = []

    def rivals_of(scored: LayerScores) -> list[LayerScores]:
        alike = (other for other in layers if (other.frames, other.detector) == (scored.frames, scored.detector))
        return [other for other in alike if scored.encoder in (other.encoder, RAW_INPUT)]

    versions = defaultdict(list)
    for scored in layers:
        versions[scored.encoder, scored.layer, scored.reading].append(scored)
    for on_each_frames in versions.values():
        scored = max(on_each_frames, key=lambda version: len(rivals_of(version)))
        best = min(rivals_of(scored), key=lambda rival: rival.draws["select_bits"].iloc[0])
        names = {"encoder": scored.encoder, "layer": scored.layer, "reading": scored.reading}
        for metric in (name for name in HIGHER_IS_BETTER if name in scored.draws):
            ahead, behind = (best, scored) if HIGHER_IS_BETTER[metric] else (scored, best)
            bounds = interval((ahead.draws[metric] - behind.draws[metric]).to_numpy(), scored.draws["tail"].iloc[0])
            rows.append(
                names
                | {"detector": scored.detector, "metric": metric}
                | bounds
                | {"best_encoder": best.encoder, "best_layer": best.layer}
            )
    return pd.DataFrame(rows).rename(columns={"value": "behind_best"})
