"""A policy applied as time passes: from a VAD's findings and a detector's answers to turn ends."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from turnprobe.extract.frames import Floats
from turnprobe.probes.endpointing import DELAYS, Policy, with_delay


@dataclass(frozen=True)
class TurnEnd:
    """Times are seconds since the audio began."""

    time: float  # when the endpointer fired
    speech_end: float  # when the pause began
    probability: float  # the detector's last answer; NaN if it was never asked


@dataclass(frozen=True)
class Query:
    """Is this pause the end of the turn?"""

    turn_start: float
    pause_start: float
    number: int  # in DELAYS

    @property
    def time(self) -> float:
        return self.pause_start + DELAYS[self.number]


class Endpointer:
    """Follows one speaker. A sound of `shortest_turn` seconds or less is no turn, and does not end."""

    def __init__(self, policy: Policy, ask: Callable[[Query], float], shortest_turn: float) -> None:
        self._policy, self._ask, self._shortest_turn = policy, ask, shortest_turn
        self._turn_start: float | None = None
        self._pause_start: float | None = None
        self._answers: list[float] = []

    def hear_speech(self, time: float) -> None:
        self._pause_start, self._answers = None, []
        if self._turn_start is None:
            self._turn_start = time

    def hear_silence(self, time: float) -> None:
        if self._turn_start is not None and self._pause_start is None:
            self._pause_start = time

    @property
    def turn_start(self) -> float | None:
        return self._turn_start

    @property
    def next_decision(self) -> float:
        """The time of this pause's next query, or of its time-out. Outside a pause it is infinite."""
        if self._pause_start is None:
            return np.inf
        return self._pause_start + min([self._policy.timeout, *DELAYS[len(self._answers) :]])

    def decide(self) -> TurnEnd | None:
        """Take the decision that is due at `next_decision`."""
        time, turn_start, pause_start = self.next_decision, self._turn_start, self._pause_start
        if turn_start is None or pause_start is None:
            return None
        is_turn = pause_start - turn_start > self._shortest_turn
        if is_turn and time < pause_start + self._policy.timeout:
            query = Query(turn_start, pause_start, len(self._answers))
            self._answers.append(self._ask(query) if self._policy.threshold < 1 else np.nan)
            answers = np.pad(self._answers, (0, len(DELAYS) - len(self._answers)), constant_values=np.nan)
            if pause_start + self._policy.firing_delay(answers) > time:
                return None
        last_answer = self._answers[-1] if self._answers else np.nan
        self._turn_start, self._pause_start, self._answers = None, None, []
        return TurnEnd(round(float(time), 3), round(pause_start, 3), last_answer) if is_turn else None


def final_probability(states: Floats, query: Query, mean: Floats, coefficients: Floats, intercept: float) -> float:
    """Return a saved logistic detector's answer, from the `states` (dims,) of the latest frame."""
    inputs = with_delay(states[None], np.array([query.number]))[0] - mean
    return float(expit(inputs @ coefficients + intercept))
