"""The comparison at the heart of the method: one detector, fitted on a layer alone, joint, and with each control."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from turnprobe.extract.frames import Bools, Floats, Ints, Rows, rng_for
from turnprobe.probes.controls import Residualiser, clock_table, group_means, unbiased_rows
from turnprobe.probes.design import Design
from turnprobe.probes.detector import Detector, family_logits
from turnprobe.probes.labels import DROPPED
from turnprobe.probes.logistic import LogisticProbe
from turnprobe.probes.mlp import MLPProbe
from turnprobe.probes.scaling import Scale, standardise
from turnprobe.probes.splits import Split

DETECTORS = ("logistic", "mlp")
RECALL = 0.9

_RESIDUAL_FIT_FRAMES = 40_000
_CALIBRATION_FRAMES = 10_000
_CHUNK_FRAMES = 2048
_GATHERED_FRAMES = 256  # few enough to stay in the processor's cache
_FEATURES_AT_ONCE = {"logistic": 21, "mlp": 3}
_SUREST_LOGIT = 27.0  # a probability of 2e-12, which float64 still tells from 0 and 1


def make_detector(name: str, design: Design) -> Detector:
    if name == "logistic":
        return LogisticProbe(scoring=design.protocol.scoring)
    return MLPProbe(random_state=int(rng_for(design.seed, "mlp").integers(2**31)))


def chunks(rows: Ints) -> Iterator[Ints]:
    for start in range(0, len(rows), _CHUNK_FRAMES):
        yield rows[start : start + _CHUNK_FRAMES]


class Inputs:
    """A layer and an added stream under one split. All that is fitted here sees only the fit speakers.

    `held` are the arrays (frames, dims) that both inputs get. The added stream is standardised and, where the
    protocol says so, reduced to what they do not already hold.
    """

    def __init__(self, design: Design, split: Split, held: Sequence[Rows], added: Rows | None, clock: bool) -> None:
        self.design, self.split, self._held = design, split, held
        frames = design.frames
        self._clock = None
        if clock:
            fit_positions = frames.position[design.rows_of(split.fit)]
            self._clock = clock_table(fit_positions, int(frames.position.max()) + 1).astype(np.float32)
        if added is not None:
            self.added = self._prepare(added)
            typical = unbiased_rows(frames)
            self._cut_means = group_means(
                self.added if len(typical) == len(added) else self.added[typical], frames.cut[typical]
            )

    def shared(self, rows: Ints) -> Floats:
        """Return a fresh copy of the alone input at these frames, not yet standardised."""
        parts: list[tuple[Rows, Ints]] = [(values, rows) for values in self._held]
        if self._clock is not None:
            parts.append((self._clock, self.design.frames.position[rows]))
        edges = np.cumsum([0, *(values.shape[1] for values, _ in parts)])
        joined = np.empty((len(rows), edges[-1]), dtype=np.float32)
        for (values, own), first, last in zip(parts, edges, edges[1:], strict=False):
            for start in range(0, len(rows), _GATHERED_FRAMES):
                joined[start : start + _GATHERED_FRAMES, first:last] = values[own[start : start + _GATHERED_FRAMES]]
        return joined

    def blocks(self, rows: Ints, column_sets: Sequence[Ints | slice], cut_mean: bool) -> list[Floats]:
        """For each set of added columns, return it as it is, then each time shift, then if asked its cut means."""
        if not column_sets:
            return []
        versions = [self.added[rows], *(self.added[order[rows]] for order in self.design.shifts)]
        if cut_mean:
            versions.append(self._cut_means[self.design.frames.cut[rows]])
        return [version[:, columns] for columns in column_sets for version in versions]

    def _prepare(self, added: Rows) -> Floats:
        rows = self.design.whole_cut_rows(self.split.fit, _RESIDUAL_FIT_FRAMES)
        sample = added[rows].astype(np.float32, copy=False)
        own_scale, prepared, weights = standardise(sample), np.empty(added.shape, np.float32), None
        if self.design.protocol.residualises:
            scale = standardise(held := self.shared(rows))
            is_sample = self.design.frames.sampled_positions is not None
            self.residualiser = Residualiser(alpha=None) if is_sample else Residualiser()
            self.residualiser.fit(held, sample, groups=self.design.frames.cut[rows])
            weights = (self.residualiser.coef_ * scale.factor).T
        for chunk in chunks(np.arange(len(added))):
            own = prepared[chunk[0] : chunk[-1] + 1]
            own[:] = own_scale.apply(added[chunk].astype(np.float32, copy=False))
            if weights is not None:
                own -= (self.shared(chunk) - scale.mean) @ weights
                own -= self.residualiser.intercept_
        return prepared


@dataclass(frozen=True)
class Outcome:
    """A row for each member of a family, and a column for each frame of the reported speakers."""

    logits: Floats
    fires: Bools

    @staticmethod
    def join(by_split: Sequence["Outcome"]) -> "Outcome":
        return Outcome(np.hstack([own.logits for own in by_split]), np.hstack([own.fires for own in by_split]))


class Family:
    """Detectors fitted on the same frames: alone, and for each set of added columns, joint and with its controls.

    With `tuned`, all take over that detector's tuning, and there is no cut-mean control.
    """

    def __init__(
        self,
        inputs: Inputs,
        detector: Detector,
        collar: str,
        column_sets: Sequence[Ints | slice] = (slice(None),),
        tuned: bool = False,
    ) -> None:
        self._inputs, self._collar, self._column_sets, self._cut_mean = inputs, collar, column_sets, not tuned
        design = inputs.design
        rows = design.balanced_rows(inputs.split.fit, collar)
        shared = inputs.shared(rows)
        self.scale: Scale = standardise(shared)
        fit = detector.fit_additions if tuned else detector.fit_family
        self.members = fit(shared, self._blocks(rows), design.labels(collar)[rows], design.frames.speaker[rows])

        self.platt = np.tile(np.array([1, 0], dtype=np.float32), (len(self.members), 1))
        if detector.needs_calibration:
            rows = design.balanced_rows(inputs.split.select, collar, _CALIBRATION_FRAMES)
            self.platt = np.array([_platt(own, design.labels(collar)[rows]) for own in self.logits(rows)], np.float32)
        rows = design.rows_of(inputs.split.select)
        positives = self.logits(rows[design.labels(collar)[rows] == 1])
        self.thresholds = np.quantile(positives, 1 - RECALL, axis=1, method="lower", keepdims=True)

    def logits(self, rows: Ints) -> Floats:
        """Return (members, frames)."""
        raw = [
            family_logits(self.members, self.scale.apply(self._inputs.shared(chunk)), self._blocks(chunk))
            for chunk in chunks(rows)
        ]
        return (np.hstack(raw) * self.platt[:, :1] + self.platt[:, 1:]).clip(-_SUREST_LOGIT, _SUREST_LOGIT)

    def outcome(self) -> Outcome:
        logits = self.logits(self._inputs.design.rows_of(self._inputs.split.report))
        return Outcome(logits, logits >= self.thresholds)

    def on_select_speakers(self) -> tuple[Floats, Ints]:
        """Return the logits and labels of the select speakers' labelled frames."""
        design = self._inputs.design
        rows = design.rows_of(self._inputs.split.select)
        rows = rows[design.labels(self._collar)[rows] != DROPPED]
        return self.logits(rows), design.labels(self._collar)[rows]

    def _blocks(self, rows: Ints) -> list[Floats]:
        return self._inputs.blocks(rows, self._column_sets, self._cut_mean)


def _platt(logits: Floats, labels: Ints) -> tuple[float, float]:
    fitted = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(logits[:, None].astype(np.float64), labels)
    return fitted.coef_[0, 0], fitted.intercept_[0]


def scan_logits(inputs: Inputs, name: str, collar: str, features: Sequence[Ints]) -> list[Floats]:
    """Add each feature by itself. Return reported logits in batches: alone, then each feature and its shifts."""
    design, detector = inputs.design, make_detector(name, inputs.design)
    if name == "logistic":
        # The penalty tuned with the whole stream: one tuned on an uninformative layer would smother any feature.
        rows = design.balanced_rows(inputs.split.fit, collar)
        shared = inputs.shared(rows)
        standardise(shared)
        labels, speakers = design.labels(collar)[rows], design.frames.speaker[rows]
        (whole,) = detector.fit_family(np.hstack([shared, inputs.added[rows]]), [], labels, speakers)
        (detector,) = whole.fit_additions(shared, [], labels, speakers)
    size, rows = _FEATURES_AT_ONCE[name], design.scored_closely(inputs.split)
    batches = (features[first : first + size] for first in range(0, len(features), size))
    return [Family(inputs, detector, collar, batch, tuned=True).logits(rows) for batch in batches]
