"""Networks of one hidden layer, trained side by side on the same batches, and stopped on held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import log_softmax

from turnprobe.extract.frames import Bools, Floats, Ints

# Takes outputs (networks, outputs, rows) and targets (outputs, rows). Gives each value's loss and its derivative.
Loss = Callable[[Floats, Floats], tuple[Floats, Floats]]

_BATCH_ROWS = 256
STEPS_PER_CHECK = 40
_FEWEST_STEPS_PER_CHECK = 8
_PATIENCE_CHECKS = 4
_MOST_CHECKS = 80
_IMPROVEMENT = 1e-4
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99
_AVERAGED_EVERY_STEPS = 4


@dataclass(frozen=True)
class Network:
    input_weights: Floats  # (features, units)
    hidden_bias: Floats
    output_weights: Floats  # (units, outputs)
    output_bias: Floats

    def finish(self, projected: Floats) -> Floats:
        return np.maximum(projected + self.hidden_bias, 0) @ self.output_weights + self.output_bias


def cross_entropy(logits: Floats, labels: Floats) -> tuple[Floats, Floats]:
    return np.logaddexp(0, logits) - labels * logits, 0.5 * np.tanh(0.5 * logits) + 0.5 - labels


def softmax_cross_entropy(logits: Floats, one_hot: Floats) -> tuple[Floats, Floats]:
    log_chances = log_softmax(logits, axis=1)
    return -len(one_hot) * one_hot * log_chances, np.exp(log_chances) - one_hot  # The outputs' mean is a row's loss.


def squared_error(outputs: Floats, targets: Floats) -> tuple[Floats, Floats]:
    errors = outputs - targets
    return errors * errors / 2, errors


def steps_in_two_epochs(rows: int) -> int:
    """Return a gap between checks that is short enough for a small sample, which is soon overfitted."""
    steps = 2 * rows // _BATCH_ROWS // _AVERAGED_EVERY_STEPS * _AVERAGED_EVERY_STEPS
    return min(max(steps, _FEWEST_STEPS_PER_CHECK), STEPS_PER_CHECK)


class Trainer:
    """Adam with an L2 penalty. Each network reads `shared` (rows, columns) and its `extra_columns[i]` (rows, columns).

    All start from the same weights, with zeros on their extra columns, and none affects another. Each check scores
    the weights averaged since the last one, which takes most of the luck out of where a run stops.
    """

    def __init__(
        self,
        shared: Floats,
        extra_columns: Floats,
        targets: Floats,
        loss: Loss,
        row_weights: Floats,
        units: int,
        alpha: float,
    ) -> None:
        self._shared, self._extra_columns, self._targets = (
            shared,
            extra_columns,
            np.ascontiguousarray(targets.T, dtype=shared.dtype),
        )
        self._loss, self._row_weights, self._units, self._alpha = loss, row_weights, units, alpha
        self._active = np.arange(len(extra_columns))

    def train(self, held_out: Bools, learning_rate: float, rng: Generator, steps: int) -> list[Network]:
        """Check after every so many `steps`."""
        weights = self._first_weights(rng)
        moments = [[np.zeros_like(w) for w in weights] for _ in range(2)]
        best, best_loss = [w.copy() for w in weights], np.full(len(self._extra_columns), np.inf)
        waited = np.zeros(len(self._extra_columns), dtype=int)
        batches = _batches(np.flatnonzero(~held_out), rng)
        validation = np.array_split(np.flatnonzero(held_out), -(-held_out.sum() // (4 * _BATCH_ROWS)))

        for check in range(_MOST_CHECKS * STEPS_PER_CHECK // steps):
            average = [np.zeros_like(w) for w in weights]
            for step in range(check * steps + 1, (check + 1) * steps + 1):
                rate = learning_rate * (1 - _SQUARES_MOMENTUM**step) ** 0.5 / (1 - _MOMENTUM**step)
                for tensors in zip(weights, self._gradients(weights, next(batches)), *moments, strict=True):
                    _adam_step(*tensors, rate=rate)  # type: ignore[misc]
                if step % _AVERAGED_EVERY_STEPS == 0:
                    for total, current in zip(average, weights, strict=True):
                        total += current * (_AVERAGED_EVERY_STEPS / steps)

            losses = sum(self._summed_loss(average, rows) for rows in validation) / held_out.sum()
            better = losses < best_loss[self._active] - _IMPROVEMENT
            for kept, current in zip(best, average, strict=True):
                kept[self._active[better]] = current[better]
            best_loss[self._active[better]] = losses[better]
            waited[self._active] = np.where(better, 0, waited[self._active] + 1)
            going = waited[self._active] < _PATIENCE_CHECKS
            self._active = self._active[going]
            if not going.any():
                break
            weights, *moments = ([tensor[going] for tensor in tensors] for tensors in (weights, *moments))

        return [
            Network(np.hstack([shared, extra]).T, hidden_bias[:, 0], output.T, output_bias[:, 0])
            for shared, extra, hidden_bias, output, output_bias in zip(*best, strict=True)
        ]

    def _first_weights(self, rng: Generator) -> list[Floats]:
        columns, outputs = self._shared.shape[1], len(self._targets)
        single = [
            rng.normal(0, 0.5 / np.sqrt(columns), (self._units, columns)),
            np.zeros((self._units, self._extra_columns.shape[2])),
            np.zeros((self._units, 1)),
            rng.normal(0, 1 / np.sqrt(self._units), (outputs, self._units)),
            np.zeros((outputs, 1)),
        ]
        return [np.repeat(w[None], len(self._extra_columns), axis=0).astype(self._shared.dtype) for w in single]

    def _forward(self, weights: list[Floats], rows: Ints) -> tuple[Floats, Floats, Floats, Floats]:
        on_shared, on_extra, hidden_bias, output, output_bias = weights
        shared, extra = self._shared[rows], self._extra_columns[self._active[:, None], rows]
        hidden = (on_shared.reshape(-1, shared.shape[1]) @ shared.T).reshape(len(extra), self._units, -1)
        hidden += on_extra @ extra.mT
        hidden += hidden_bias
        np.maximum(hidden, 0, out=hidden)
        return shared, extra, hidden, output @ hidden + output_bias

    def _summed_loss(self, weights: list[Floats], rows: Ints) -> Floats:
        losses, _ = self._loss(self._forward(weights, rows)[3], self._targets[:, rows])
        return (losses.mean(axis=1) * self._row_weights[rows]).sum(axis=1, dtype=np.float64)

    def _gradients(self, weights: list[Floats], rows: Ints) -> list[Floats]:
        on_shared, on_extra, _, output, _ = weights
        shared, extra, hidden, outputs = self._forward(weights, rows)
        errors = self._loss(outputs, self._targets[:, rows])[1] * self._row_weights[rows] / len(rows)
        hidden_gradient = output.mT * errors if len(self._targets) == 1 else output.mT @ errors
        hidden_gradient *= hidden > 0
        return [
            (hidden_gradient.reshape(-1, len(rows)) @ shared).reshape(on_shared.shape) + self._alpha * on_shared,
            hidden_gradient @ extra + self._alpha * on_extra,
            hidden_gradient @ np.ones((len(rows), 1), dtype=hidden_gradient.dtype),
            errors @ hidden.mT + self._alpha * output,
            errors.sum(axis=2, keepdims=True),
        ]


def _adam_step(weights: Floats, gradient: Floats, mean: Floats, squares: Floats, rate: float) -> None:
    """Update in place, with `gradient` as scratch space. The moments are kept unscaled, which saves two passes."""
    # The offset keeps a dead unit's weights and moments from decaying into denormal numbers, which are slow.
    gradient += 1e-12
    mean *= _MOMENTUM
    mean += gradient
    gradient *= gradient
    squares *= _SQUARES_MOMENTUM
    squares += gradient
    np.sqrt(squares, out=gradient)
    gradient += 1e-7
    np.divide(mean, gradient, out=gradient)
    gradient *= rate * (1 - _MOMENTUM) / (1 - _SQUARES_MOMENTUM) ** 0.5
    weights -= gradient


def _batches(rows: Ints, rng: Generator) -> Iterator[Ints]:
    while True:
        yield from np.array_split(rng.permutation(rows), max(len(rows) // _BATCH_ROWS, 1))
