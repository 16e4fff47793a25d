"""Measuring how far an encoder reads ahead: change the audio after a time, and find the earliest frame that moves."""

import math
from dataclasses import dataclass

import numpy as np

from turnprobe.extract.encoders.runner import Runner
from turnprobe.extract.frames import Floats, frame_at, rng_for, sample_at

CLIP_SECONDS = 8.0

# Late enough that a long look-ahead is not taken for the whole cut, and at many phases of a frame and of a chunk.
_FIRST_TIME = 5.0
_MORE_TIMES = _FIRST_TIME + np.r_[0.02125 * np.arange(1, 16), 0.163 * np.arange(3, 9)]
_WHOLE_CUT_SHARE = 0.9
_MOVED = 1e-4
# Loud and of another length, so that it also moves whatever is normalised by the whole cut or counts down to its end.
_CHANGE_LEVEL, _CHANGE_SECONDS = 30.0, 1.0


@dataclass
class Lookahead:
    milliseconds: float = 0.0  # past the centre of a frame
    as_stated: bool = True  # no frame needed more audio than the encoder says


def measure_lookahead(runner: Runner, speech: Floats) -> dict[str, Lookahead]:
    """`speech` lasts CLIP_SECONDS."""
    encoder, rate = runner.encoder, runner.encoder.sample_rate
    found = {layer: Lookahead(as_stated=encoder.available_ms(layer, 1) is not None) for layer in runner.layers}
    change = rng_for("change").normal(0, _CHANGE_LEVEL, sample_at(_CHANGE_SECONDS, rate)).astype(np.float32)
    for times in ([_FIRST_TIME], [*_MORE_TIMES, *_around_stated_times(runner)]):
        changed = [np.concatenate([speech[: sample_at(time, rate)], change]) for time in times]
        original, *others = runner.exact_states([speech, *changed])
        for layer, lookahead in found.items():
            for time, states in zip(times, others, strict=True):
                count = min(len(states[layer]), len(original[layer]))
                before, after = original[layer][:count], states[layer][:count]
                still = (after - before).norm(dim=1) <= _MOVED * before.norm(dim=1).mean()
                earliest = int(np.append(still.cpu().numpy(), False).argmin())
                reach = time - encoder.timing(layer).centres(earliest + 1)[-1]
                reach_ms = math.inf if reach > _WHOLE_CUT_SHARE * time else 1000 * reach
                lookahead.milliseconds = max(lookahead.milliseconds, reach_ms)
                if (stated := encoder.available_ms(layer, earliest + 1)) is not None:
                    lookahead.as_stated &= bool(stated[-1] >= 1000 * (sample_at(time, rate) - 1) / rate)
        if all(lookahead.milliseconds == math.inf for lookahead in found.values()):
            break
    return found


def _around_stated_times(runner: Runner) -> list[float]:
    """Just before a frame is said to be ready its reach is longest, and just after, a false statement shows."""
    edges = set()
    for layer in runner.layers:
        count = runner.encoder.timing(layer).count_for(frame_at(CLIP_SECONDS))
        if (stated := runner.encoder.available_ms(layer, count)) is not None:
            edges |= set(stated[(stated > 1000 * _FIRST_TIME) & (stated < 1000 * (CLIP_SECONDS - 1))][:1] / 1000)
    return [edge + step for edge in sorted(edges) for step in (-0.002, 0)]
