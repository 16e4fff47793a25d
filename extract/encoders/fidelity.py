"""The check before an extraction: a few cuts go through the real path, and are compared with float32 on the CPU."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from turnprobe.extract.devices import half_types, torch_threads
from turnprobe.extract.encoders.precision import PROMISED_COSINE, Precision, refine
from turnprobe.extract.encoders.protocol import Encoder
from turnprobe.extract.encoders.runner import CutAudio, Runner
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats, placed

_CHECKED_SECONDS = 45
_FEWEST_CUTS = 2


def settle_precision(runner: Runner, requested: str, cuts: Iterable[CutAudio]) -> tuple[Precision, float | None]:
    """Leave the runner in a precision. Return that, and its worst layer's cosine if there is anything to compare."""
    encoder = runner.encoder
    if encoder.checked_against is None:
        runner.use(Precision())
        return Precision(), None
    with torch_threads(runner.cores):
        check = Check.of(runner, _enough_of(encoder, cuts))
        halves = half_types(runner.device) if requested == "auto" else {requested} - {"float32"}
        for dtype in halves if runner.can_round else ():
            fragile = encoder.fragile_submodules if dtype == "bfloat16" else ()
            precision, cosine, good = refine(Precision(dtype, fragile), encoder, check.layers, check.cosines_at)
            if good or requested != "auto":
                return precision, cosine
        cosine = float(check.cosines_at(Precision()).mean(axis=0).min())
    if cosine < PROMISED_COSINE:
        raise UserError(
            f"Even in float32, this model's states on {runner.device} differ from what {encoder.checked_against} gives "
            f"on the CPU (cosine {cosine:.4f}). Its weights may be broken, or its architecture not supported. "
            "`turnprobe selftest` tells whether the device is at fault."
        )
    return Precision(), cosine


@dataclass(frozen=True)
class Check:
    runner: Runner
    cuts: Sequence[CutAudio]
    layers: list[str]  # all up to the last one wanted, since an error may begin in any of them
    expected: list[dict[str, Floats]]

    @classmethod
    def of(cls, runner: Runner, cuts: Sequence[CutAudio]) -> "Check":
        encoder, expected = runner.encoder, []
        layers = encoder.layers[: max(map(encoder.layers.index, runner.layers)) + 1]
        runner.release()
        for _, samples, seconds in cuts:
            with torch.inference_mode():
                states = encoder.reference(samples)
            expected.append(
                {
                    layer: placed(states[layer].numpy(), encoder.timing(layer), seconds, runner.storage.own_rates)
                    for layer in layers
                }
            )
        return cls(runner, cuts, layers, expected)

    def cosines_at(self, precision: Precision) -> Floats:
        """Return the mean frame cosine of (cuts, layers)."""
        self.runner.use(precision)
        try:
            found = self.runner.encode_batch(self.cuts, self.layers)
        except FloatingPointError:
            return np.full((len(self.cuts), len(self.layers)), -1.0)
        pairs = zip(found, self.expected, strict=True)
        return np.array([[_cosine(ours[layer], theirs[layer]) for layer in self.layers] for ours, theirs in pairs])


def _enough_of(encoder: Encoder, cuts: Iterable[CutAudio]) -> list[CutAudio]:
    sample, cost = [], 0.0
    for cut in cuts:
        sample.append(cut)
        cost += encoder.padded_seconds(cut[2])
        if len(sample) >= _FEWEST_CUTS and cost >= _CHECKED_SECONDS:
            break
    return sample


def _cosine(found: Floats, expected: Floats) -> float:
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        cosines = np.vecdot(found, expected) / np.sqrt(np.vecdot(found, found) * np.vecdot(expected, expected))
    both_zero = ~(found.any(axis=1) | expected.any(axis=1))
    return float(np.where(both_zero, 1.0, np.nan_to_num(cosines, nan=-1.0)).mean())
