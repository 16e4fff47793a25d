"""Choosing the quickest way to run an encoder that keeps the promised fidelity."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from turnprobe.extract.devices import half_types, torch_threads
from turnprobe.extract.encoders.fidelity import Check
from turnprobe.extract.encoders.precision import PROMISED_COSINE, Precision
from turnprobe.extract.encoders.protocol import Encoder, Padded
from turnprobe.extract.encoders.runner import CutAudio, Runner
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats

# The check sees only a few cuts, so it allows less than the promised 0.001 on average and 0.005 for any cut.
_MEAN_ERROR, _CUT_ERROR = 0.0005, 0.004
_CHECKED_SECONDS, _FEWEST_CUTS, _MOST_FIRST_CUTS = 45, 2, 4
_FEWEST_WEIGHTS_FOR_THREADS = 20_000_000  # Threads that share small products mostly wait for each other.
_MOST_SINGLED_OUT = 6
_SHARES_IN_FLOAT32 = (0.25, 0.5)


def padding_steps(runner: Runner) -> list[int]:
    """Return the thinnings worth trying. A GPU computes whole windows in batches, and thin ones only cut by cut."""
    encoder = runner.encoder
    is_worth_it = runner.device.type == "cpu" and not runner.storage.exact
    return encoder.padding_steps if isinstance(encoder, Padded) and is_worth_it else []


def settle_precision(
    runner: Runner, requested: str, cuts: Iterable[CutAudio], began: Precision | None = None
) -> tuple[Precision, float | None]:
    """Leave the runner in a precision. Return that, and its worst layer's cosine if there is anything to compare.

    A stream that `began` earlier keeps its padding.
    """
    encoder = runner.encoder
    if encoder.checked_against is None:
        runner.use(Precision())
        return Precision(), None
    is_large = sum(weight.numel() for weight in encoder.model.parameters()) > _FEWEST_WEIGHTS_FOR_THREADS
    with torch_threads(runner.cores if is_large else 1):
        judge = _Judge(runner, iter(cuts))
        step = began.padding_step if began else next(filter(judge.allows_padding, padding_steps(runner)), None)
        halves = half_types(runner.device) if requested == "auto" else {requested} - {"float32"}
        for dtype in halves if runner.can_round else ():
            fragile = encoder.fragile_submodules if dtype == "bfloat16" else ()
            precision, is_good = _refine(Precision(dtype, fragile, step), encoder, judge)
            if is_good or requested != "auto":
                return precision, judge.settle_on(precision)
        precision = Precision(padding_step=step)
        # A padding that a stream began with may fall short on these cuts, and that is no fault of the model.
        is_faulty = all(judge.cosine(one) < PROMISED_COSINE for one in (precision, Precision()))
        cosine = judge.settle_on(precision)
    if is_faulty:
        raise UserError(
            f"Even in float32, this model's states on {runner.device} differ from what {encoder.checked_against} gives "
            f"on the CPU (cosine {cosine:.4f}). Its weights may be broken, or its architecture not supported. "
            "`turnprobe selftest` tells whether the device is at fault."
        )
    return precision, cosine


class _Judge:
    """Judges by a few cuts, and where those leave it open, by all that it was given."""

    def __init__(self, runner: Runner, cuts: Iterator[CutAudio]) -> None:
        self._runner, self._spare_cuts = runner, cuts
        self.check = Check(runner, _first_cuts(runner.encoder, cuts))
        self._known: dict[Precision, tuple[Floats, Floats]] = {}

    def errors(self, precision: Precision, at_ends: bool = False) -> Floats:
        if precision not in self._known:
            self._known[precision] = self.check.errors_at(precision)
        return self._known[precision][at_ends]

    def allows(self, precision: Precision, at_ends: bool = False) -> bool:
        errors = self.errors(precision, at_ends)
        if errors.max() > _CUT_ERROR:
            return False
        if errors.mean(axis=0).max() <= _MEAN_ERROR:
            return True
        if more := list(self._spare_cuts):
            self.check.add(more)
            self._known.clear()
            return self.allows(precision, at_ends)
        if len(errors) <= _MOST_FIRST_CUTS:
            return False
        highest_mean = errors.mean(axis=0) + 2 * errors.std(axis=0, ddof=1) / np.sqrt(len(errors))
        return bool(highest_mean.max() <= 1 - PROMISED_COSINE)

    def allows_padding(self, step: int) -> bool:
        return all(self.allows(Precision(padding_step=step), at_ends) for at_ends in (False, True))

    def cosine(self, precision: Precision) -> float:
        return float(1 - self.errors(precision).mean(axis=0).max())

    def settle_on(self, precision: Precision) -> float:
        cosine = self.cosine(precision)
        self._runner.use(precision)
        return cosine


def _first_cuts(encoder: Encoder, cuts: Iterator[CutAudio]) -> list[CutAudio]:
    sample, cost = [], 0.0
    for cut in cuts:
        sample.append(cut)
        cost += encoder.padded_seconds(cut[2])
        if len(sample) == _MOST_FIRST_CUTS or (len(sample) >= _FEWEST_CUTS and cost >= _CHECKED_SECONDS):
            break
    return sample


def _refine(precision: Precision, encoder: Encoder, judge: _Judge) -> tuple[Precision, bool]:
    """Return submodules to float32 until every layer is close enough: where the error jumps, and then from the front.

    Return the precision reached, and whether it is good enough.
    """
    layers = judge.check.layers
    while not judge.allows(precision):
        errors = judge.errors(precision)
        worst = errors[errors.max(axis=1).argmax()]
        jumps = np.diff(worst, prepend=0)
        # An error that builds up slowly began in the front end.
        culprits = [layers[jumps.argmax()], layers[0]][:: 1 if jumps.max() > worst.max() / 2 else -1]
        steps = [[name] for layer in culprits for name in encoder.submodules(layer)]
        if len(precision.exact_parts) >= _MOST_SINGLED_OUT:
            steps = []
        for share in _SHARES_IN_FLOAT32:
            steps.append([name for layer in layers[: round(share * len(layers))] for name in encoder.submodules(layer)])
        if not (untried := next((names for names in steps if set(names) - set(precision.exact_parts)), None)):
            return precision, False
        precision = replace(precision, exact_parts=tuple(dict.fromkeys([*precision.exact_parts, *untried])))
    return precision, True
