"""The check before an extraction: a few cuts go through the real path, and are compared with float32 on the CPU."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from turnprobe.extract.encoders.precision import Precision
from turnprobe.extract.encoders.runner import CutAudio, Runner
from turnprobe.extract.frames import Floats, placed

_END_SECONDS = 0.2  # The streaming reading uses only the end of a cut.


class Check:
    def __init__(self, runner: Runner, cuts: Iterable[CutAudio]) -> None:
        self._runner, encoder = runner, runner.encoder
        # An error may begin in any layer up to the last one wanted.
        self.layers = encoder.layers[: max(map(encoder.layers.index, runner.layers)) + 1]
        self._cuts: list[CutAudio] = []
        self._expected: list[dict[str, Floats]] = []
        self.add(cuts)

    def add(self, cuts: Iterable[CutAudio]) -> None:
        encoder, own_rates = self._runner.encoder, self._runner.storage.own_rates
        self._runner.release()
        for row, samples, seconds in cuts:
            with torch.inference_mode():
                states = encoder.reference(samples)
            self._cuts.append((row, samples, seconds))
            self._expected.append(
                {
                    layer: placed(states[layer].numpy(), encoder.timing(layer), seconds, own_rates)
                    for layer in self.layers
                }
            )

    def errors_at(self, precision: Precision) -> tuple[Floats, Floats]:
        """Return 1 less the mean frame cosine, as (cuts, layers): over whole cuts, and over their ends."""
        self._runner.use(precision)
        try:
            found = self._runner.encode_batch(self._cuts, self.layers)
        except FloatingPointError:
            return (np.full((len(self._cuts), len(self.layers)), 2.0),) * 2
        errors = [
            [_errors(ours[layer], theirs[layer], seconds) for layer in self.layers]
            for ours, theirs, (_, _, seconds) in zip(found, self._expected, self._cuts, strict=True)
        ]
        whole, ends = np.moveaxis(np.array(errors), 2, 0)
        return whole, ends


def _errors(found: Floats, expected: Floats, seconds: float) -> Sequence[float]:
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        cosines = np.vecdot(found, expected) / np.sqrt(np.vecdot(found, found) * np.vecdot(expected, expected))
    both_zero = ~(found.any(axis=1) | expected.any(axis=1))
    errors = 1 - np.where(both_zero, 1.0, np.nan_to_num(cosines, nan=-1.0))
    return errors.mean(), errors[-max(round(len(errors) * _END_SECONDS / seconds), 1) :].mean()
