"""The comparison at the heart of the method: one detector, fitted on a layer alone, joint, and with each control."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LogisticRegression

from turnprobe.extract.frames import DROPPED, Bools, Floats, Ints, Labels, classes_of, rng_for
from turnprobe.probes.ceiling import Slopes
from turnprobe.probes.design import SHIFTS, Design
from turnprobe.probes.estimators.adaptive_logistic import AdaptiveLogisticProbe, with_magnitudes
from turnprobe.probes.estimators.detector import Detector, family_logits
from turnprobe.probes.estimators.likelihoods import TwoClasses, balancing_weights, likelihood_of
from turnprobe.probes.estimators.logistic import LogisticProbe
from turnprobe.probes.estimators.mlp import MLPProbe
from turnprobe.probes.inputs import Inputs, chunks
from turnprobe.probes.scaling import Scale, standardise

Value = TypeVar("Value")
Other = TypeVar("Other")

DETECTORS = ("logistic", "mlp")
RECALL = 0.9
EVERY_COLUMN = slice(None)

_CALIBRATION_FRAMES = 10_000
_SLOPES = (0.0, 2.0)
_FEATURES_AT_ONCE = {"logistic": 21, "mlp": 3}
_SUREST_LOGIT = 27.0  # a probability of 2e-12, which float64 still tells from 0 and 1


def make_detector(name: str, design: Design) -> Detector:
    balanced = not design.target.is_plentiful
    if name == "logistic":
        kind = AdaptiveLogisticProbe if design.protocol.weighs_added else LogisticProbe
        return kind(scoring=design.protocol.scoring, balanced=balanced)
    seed = int(rng_for(design.seed, "mlp").integers(2**31))
    return MLPProbe(random_state=seed, checks_often=design.protocol.checks_often, balanced=balanced)


@dataclass(frozen=True)
class Comparison(Generic[Value]):
    """A value for each input that the same detector was fitted on."""

    alone: Value  # the layer
    joint: Value  # the layer and the added stream
    shifted: list[Value]  # the layer and each time shift of the added stream
    cut_mean: Value | None = None  # the layer and the added stream's mean over each cut

    def map(self, function: Callable[[Value], Other]) -> "Comparison[Other]":
        return Comparison.combine([self], lambda values: function(values[0]))

    @staticmethod
    def combine(
        several: Sequence["Comparison[Value]"], function: Callable[[list[Value]], Other]
    ) -> "Comparison[Other]":
        """Make one value of each member's values, as over the splits."""
        means = [one.cut_mean for one in several if one.cut_mean is not None]
        return Comparison(
            alone=function([one.alone for one in several]),
            joint=function([one.joint for one in several]),
            shifted=[function(list(shift)) for shift in zip(*(one.shifted for one in several), strict=True)],
            cut_mean=function(means) if means else None,
        )


@dataclass(frozen=True)
class Answers:
    """What one detector says at each frame of the reported speakers."""

    logits: Floats  # (frames,), or (classes, frames) for several. For numbers, they are the predictions.
    fires: Bools  # for two classes

    def at(self, frames: Bools | slice) -> "Answers":
        return Answers(self.logits[..., frames], self.fires[frames])

    @staticmethod
    def join(by_split: Sequence["Answers"]) -> "Answers":
        return Answers(np.hstack([one.logits for one in by_split]), np.hstack([one.fires for one in by_split]))


def compare(
    inputs: Inputs, detector: Detector, collar: str | None = None, columns: Ints | slice = EVERY_COLUMN
) -> Comparison[Answers]:
    """Fit the detector alone, joint and with each control, and answer for the reported speakers."""
    fitted = FittedDetectors(inputs, detector, collar, [columns])
    return fitted.named(reported_answers([fitted])[0])[0]


def probe_alone(inputs: Inputs, detector: Detector, collar: str | None = None) -> Answers:
    """Fit the detector with nothing added, and answer for the reported speakers."""
    return reported_answers([FittedDetectors(inputs, detector, collar, [])])[0][0]


class FittedDetectors:
    """The detectors of a comparison for each set of added columns, fitted in one batch on the same frames.

    Within the batch they are rows of an array, and `named` says which is which. With `tuned`, all take over that
    detector's tuning, and there is no cut-mean control.
    """

    def __init__(
        self,
        inputs: Inputs,
        detector: Detector,
        collar: str | None = None,
        column_sets: Sequence[Ints | slice] = (EVERY_COLUMN,),
        tuned: bool = False,
    ) -> None:
        self.inputs, self._column_sets, self._has_cut_mean = inputs, column_sets, not tuned
        design, self.labels = inputs.design, inputs.design.labels(collar)
        rows = design.balanced_rows(inputs.split.fit, collar)
        shared = inputs.shared(rows)
        self.scale: Scale = standardise(shared)
        for values in (shared, self.scale.factor):
            values[..., inputs.shared.clock_columns] *= detector.clock_stretch
        fit = detector.fit_additions if tuned else detector.fit_family
        self.members = fit(shared, self.blocks(rows), self.labels[rows], design.frames.speaker[rows])

        self.platt = np.tile(np.array([1, 0], dtype=np.float32), (len(self.members), 1))
        if detector.needs_calibration:
            rows = design.balanced_rows(inputs.split.select, collar, _CALIBRATION_FRAMES)
            self.platt = np.array([_platt(logits, self.labels[rows]) for logits in self.logits(rows)], np.float32)

    def blocks(self, rows: Ints) -> list[Floats]:
        """Return what each member but alone has beside the layer."""
        if not self._column_sets:
            return []
        versions = self.inputs.added_and_shifted(rows)
        if self._has_cut_mean:
            versions.append(self.inputs.cut_means(rows))
        return [version[:, columns] for columns in self._column_sets for version in versions]

    def named(self, by_member: Iterable[Value]) -> list[Comparison[Value]]:
        """Return a comparison for each set of columns, from values in the order of `members` and `blocks`."""
        values = iter(by_member)
        alone = next(values)
        return [
            Comparison(
                alone,
                joint=next(values),
                shifted=[next(values) for _ in range(SHIFTS)],
                cut_mean=next(values) if self._has_cut_mean else None,
            )
            for _ in self._column_sets
        ]

    def logits(self, rows: Ints) -> Floats:
        """Return (members, frames), or (members, classes, frames)."""
        by_chunk = [self.logits_from(self.inputs.shared(chunk), self.blocks(chunk)) for chunk in chunks(rows)]
        return np.concatenate(by_chunk, axis=-1)

    def logits_from(self, shared: Floats, blocks: Sequence[Floats]) -> Floats:
        """Return the logits of alone and of a member for each block. `shared` is overwritten."""
        count = 1 + len(blocks)
        raw = family_logits(self.members[:count], self.scale.apply(shared), blocks)
        logits = raw * self.platt[:count, None, :1] + self.platt[:count, None, 1:]
        if logits.shape[1] > 1:
            return (logits - logits.max(axis=1, keepdims=True)).clip(min=-_SUREST_LOGIT)
        return logits[:, 0].clip(-_SUREST_LOGIT, _SUREST_LOGIT)

    def alone_on_select_speakers(self) -> tuple[Floats, Labels]:
        """Return the logits and labels of the select speakers' labelled frames."""
        rows = self.inputs.design.rows_of(self.inputs.split.select)
        rows = rows[classes_of(self.labels[rows]) != DROPPED]
        logits = [self.logits_from(self.inputs.shared(chunk), [])[0] for chunk in chunks(rows)]
        return np.hstack(logits), self.labels[rows]


def reported_answers(batches: Sequence[FittedDetectors]) -> list[list[Answers]]:
    """Return each member's answers, for batches of the same inputs and added columns."""
    inputs = batches[0].inputs
    rows = inputs.design.rows_of(inputs.split.report)
    logits = _logits_together(batches, rows, np.ones((len(batches), len(rows)), bool))
    if inputs.design.target.class_count != 2:
        return [[Answers(own, np.zeros(len(rows), bool)) for own in by_member] for by_member in logits]
    return [
        list(map(Answers, by_member, by_member >= threshold))
        for by_member, threshold in zip(logits, thresholds(batches), strict=True)
    ]


def slopes_of(inputs: Inputs, detectors: Sequence[Answers], collar: str) -> list[Slopes]:
    """Return how the added stream would move each detector, from its answers for the reported speakers."""
    design, report = inputs.design, inputs.split.report
    rows = design.balanced_rows(report, collar)
    places, added = np.searchsorted(design.rows_of(report), rows), with_magnitudes(inputs.added[rows])
    labels, units = design.labels(collar)[rows], design.units.by_recording[design.frames.speaker[rows]]
    return [Slopes.of(answers.logits[..., places], labels, added, units) for answers in detectors]


def thresholds(batches: Sequence[FittedDetectors]) -> list[Floats]:
    """Return (members, 1) for each: the logits that catch `RECALL` of the select speakers' positive frames."""
    inputs = batches[0].inputs
    rows = inputs.design.rows_of(inputs.split.select)
    positives = _logits_together(batches, rows, np.array([batch.labels[rows] == 1 for batch in batches]))
    return [np.quantile(logits, 1 - RECALL, axis=1, method="lower", keepdims=True) for logits in positives]


def _logits_together(batches: Sequence[FittedDetectors], rows: Ints, wanted: Bools) -> list[Floats]:
    """Return each batch's logits at the rows that it wants, (batches, rows), reading each row once.

    A batch meets the same chunks whichever others are present, so that a resumed run rounds alike.
    """
    found: list[list[Floats]] = [[] for _ in batches]
    for chunk, by_batch in zip(chunks(rows), chunks(wanted.T), strict=True):
        if (read := by_batch.any(axis=1)).any():
            shared, blocks = batches[0].inputs.shared(chunk[read]), batches[0].blocks(chunk[read])
            for batch, taken, logits in zip(batches, by_batch[read].T, found, strict=True):
                logits.append(batch.logits_from(shared[taken], [block[taken] for block in blocks]))
    return [np.concatenate(logits, axis=-1) for logits in found]


def _platt(logits: Floats, labels: Labels) -> tuple[float, float]:
    """Return a slope and an intercept. Several classes and numbers get only the slope."""
    logits = logits.astype(np.float64)
    likelihood, weights = likelihood_of(labels, logits.dtype), balancing_weights(labels, logits.dtype)
    if isinstance(likelihood, TwoClasses):
        fitted = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(logits[:, None], labels, weights)
        return fitted.coef_[0, 0], fitted.intercept_[0]
    found = minimize_scalar(lambda slope: likelihood.losses(slope * np.atleast_2d(logits)) @ weights, bounds=_SLOPES)
    return found.x, 0.0


def scan_logits(inputs: Inputs, name: str, collar: str, features: Sequence[Ints]) -> list[list[Comparison[Floats]]]:
    """Add each feature by itself. Return its reported logits, in batches of features that share one fit of alone."""
    design, detector = inputs.design, make_detector(name, inputs.design)
    if name == "logistic":
        detector = LogisticProbe(scoring=design.protocol.scoring, balanced=detector.balanced)
        # The penalty tuned with the whole stream: one tuned on an uninformative layer would smother any feature.
        rows = design.balanced_rows(inputs.split.fit, collar)
        shared = inputs.shared(rows)
        standardise(shared)
        labels, speakers = design.labels(collar)[rows], design.frames.speaker[rows]
        (whole,) = detector.fit_family(np.hstack([shared, inputs.added[rows]]), [], labels, speakers)
        (detector,) = whole.fit_additions(shared, [], labels, speakers)
    rows, batches = design.scored_closely(inputs.split), []
    size = -(-_FEATURES_AT_ONCE[name] // design.target.outputs)
    for first in range(0, len(features), size):
        fitted = FittedDetectors(inputs, detector, collar, features[first : first + size], tuned=True)
        batches.append(fitted.named(fitted.logits(rows)))
    return batches
