"""The pauses that a voice agent meets, and fitting an endpointer on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import FRAME_RATE, Bools, Floats, Ints, frame_known_at
from turnprobe.probes.endpointing import DELAYS, LONGEST_TIMEOUT, Policy, Tradeoff, with_delay
from turnprobe.probes.estimators.logistic import LogisticProbe
from turnprobe.probes.scaling import standardise
from turnprobe.probes.splits import Split

_TIMED = ["cut", "speaker", "start", "turn_end", "end"]
_TAILS_LONG_ENOUGH = 0.75
_ROUNDING = 1e-6
_BUDGET_STEP = 0.05
_SHORTEST_NOTICED_SECONDS = 0.2


@dataclass(frozen=True)
class Weights:
    """A logistic detector that takes its input as it comes."""

    mean: list[float]
    coefficients: list[float]
    intercept: float


@dataclass(frozen=True)
class EndpointFit:
    """One system under one split."""

    probabilities: Floats  # (pauses, DELAYS)
    tradeoff: Tradeoff  # on the select speakers
    merit: float  # their mean false cut-offs over all latencies
    weights: Weights | None  # None for a plain timer


class Pauses:
    """The pauses of the `chosen` cuts whose tail outlasts the time-out. A final pause has an infinite length."""

    def __init__(self, cuts: pd.DataFrame, inner_pauses: pd.DataFrame, offsets: Ints, chosen: Ints) -> None:
        numbered = cuts[_TIMED].assign(speaker_number=pd.factorize(cuts["speaker"], sort=True)[0])
        cuts = numbered.iloc[chosen].reset_index(names="number")
        tails = cuts["end"] - cuts["turn_end"] + _ROUNDING
        usual_tail = np.nanquantile(tails, 1 - _TAILS_LONG_ENOUGH, method="lower")
        self.timeout = min(int(100 * usual_tail) / 100, LONGEST_TIMEOUT)
        self.budgets = np.arange(DELAYS[0], self.timeout + 1e-9, _BUDGET_STEP).round(2)

        cuts = cuts[(tails >= self.timeout) | tails.isna()]  # A turn with no end has only its pauses.
        inner = inner_pauses.rename(columns={"start": "begins", "end": "stops"}).merge(cuts, on="cut")
        inner = inner.assign(length=(inner["stops"] - inner["begins"]).round(6))
        ends = cuts.assign(begins=cuts["turn_end"], length=np.inf).dropna(subset="turn_end")
        table = pd.concat([inner[inner["length"] >= DELAYS[0]], ends])
        table = table.sort_values(["number", "begins"], ignore_index=True)
        self.table = table[["cut", "speaker", "length"]]
        self.lengths, self.speakers = table["length"].to_numpy(), table["speaker_number"].to_numpy()
        self.final: Bools = np.isinf(self.lengths)

        self.asked: Bools = (self.lengths[:, None] > DELAYS) & (self.timeout > DELAYS)  # (pauses, DELAYS)
        times = (table["begins"] - table["start"]).to_numpy()[:, None] + DELAYS
        frames = np.vectorize(frame_known_at, otypes=[int])(times)
        rows = offsets[table["number"]][:, None] + frames
        self.asked &= rows >= 0
        self.query_rows: Ints = rows[self.asked]  # of the cache

    def require_enough(self, splits: Sequence[Split]) -> None:
        if self.timeout <= DELAYS[0] + _BUDGET_STEP:
            raise UserError(
                f"A quarter of this corpus's tails last {self.timeout:.2f} s or less: too short for an endpointer. "
                "That takes silence after each turn, as with a channel per speaker."
            )
        kinds = (self.final, ~self.final & self.asked[:, 0])
        for split in splits:
            for speakers, fewest in ((split.fit, 2), (split.select, 1), (split.report, 1)):
                if any(len(set(self.speakers[self.of(speakers) & kind])) < fewest for kind in kinds):
                    raise UserError(
                        f"The corpus is too small to score an endpointer: its {(~self.final).sum()} mid-turn pauses "
                        "do not reach every split. Extract more recordings, or trim segments with --snap on."
                    )

    def of(self, speakers: Bools) -> Bools:
        return speakers[self.speakers]

    def fit(self, split: Split, states: Floats | None) -> EndpointFit:
        """`states` is (queries, dims), as a live system has them at `query_rows`. Without any, this is a timer."""
        probabilities, weights = np.full(self.asked.shape, np.nan), None
        if states is not None:
            pause, delay = np.nonzero(self.asked)
            queries, fitting = with_delay(states, delay), self.of(split.fit)[pause]
            scale = standardise(inputs := queries[fitting])
            model = LogisticProbe().fit(inputs, self.final[pause][fitting], self.speakers[pause][fitting])
            probabilities[self.asked] = model.predict_proba(scale.apply(queries))[:, 1]
            coefficients = model.coef_[0] * scale.factor
            weights = Weights(scale.mean.tolist(), coefficients.tolist(), float(model.intercept_[0]))
        selecting = self.of(split.select)
        tradeoff = Tradeoff(probabilities[selecting], self.lengths[selecting], self.timeout)
        return EndpointFit(probabilities, tradeoff, tradeoff.mean_cutoffs(self.budgets), weights)

    def firing_delays(self, splits: Sequence[Split], fits: Sequence[EndpointFit], policies: Sequence[Policy]) -> Floats:
        """Apply each split's endpointer and policy to its reported speakers. Other pauses get NaN."""
        delays = np.full(len(self.lengths), np.nan)
        for split, fit, policy in zip(splits, fits, policies, strict=True):
            delays[self.of(split.report)] = policy.firing_delay(fit.probabilities[self.of(split.report)])
        return delays


def noticed_pauses(cuts: pd.DataFrame, pauses: pd.DataFrame, offsets: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the cut of each mid-turn pause of 200 ms or more, and the first and end row centred in it."""
    pauses = pauses[pauses["end"] - pauses["start"] >= _SHORTEST_NOTICED_SECONDS - _ROUNDING]
    cut = pd.Index(cuts["cut"]).get_indexer(pauses["cut"])
    origin = cuts["start"].to_numpy()[cut]
    first, end = (np.ceil((pauses[edge].to_numpy() - origin) * FRAME_RATE - 0.5) for edge in ("start", "end"))
    first, end = (np.minimum(offsets[cut] + frame, offsets[cut + 1]).astype(int) for frame in (first, end))
    return cut, first, end
