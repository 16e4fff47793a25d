"""The comparison at the heart of the method: one detector, fitted on a layer alone, joint, and with each control."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from turnprobe.extract.frames import Bools, Floats, Ints, rng_for
from turnprobe.probes.design import Design
from turnprobe.probes.estimators.detector import Detector, family_logits
from turnprobe.probes.estimators.logistic import LogisticProbe
from turnprobe.probes.estimators.mlp import MLPProbe
from turnprobe.probes.inputs import Inputs, chunks
from turnprobe.probes.scaling import Scale, standardise
from turnprobe.probes.targets import DROPPED

DETECTORS = ("logistic", "mlp")
RECALL = 0.9

_CALIBRATION_FRAMES = 10_000
_FEATURES_AT_ONCE = {"logistic": 21, "mlp": 3}
_SUREST_LOGIT = 27.0  # a probability of 2e-12, which float64 still tells from 0 and 1


def make_detector(name: str, design: Design) -> Detector:
    if name == "logistic":
        return LogisticProbe(scoring=design.protocol.scoring)
    return MLPProbe(random_state=int(rng_for(design.seed, "mlp").integers(2**31)))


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
        self.inputs, self._column_sets, self._cut_mean = inputs, column_sets, not tuned
        design, self.labels = inputs.design, inputs.design.labels(collar)
        rows = design.balanced_rows(inputs.split.fit, collar)
        shared = inputs.shared(rows)
        self.scale: Scale = standardise(shared)
        fit = detector.fit_additions if tuned else detector.fit_family
        self.members = fit(shared, self.blocks(rows), self.labels[rows], design.frames.speaker[rows])

        self.platt = np.tile(np.array([1, 0], dtype=np.float32), (len(self.members), 1))
        if detector.needs_calibration:
            rows = design.balanced_rows(inputs.split.select, collar, _CALIBRATION_FRAMES)
            self.platt = np.array([_platt(own, self.labels[rows]) for own in self.logits(rows)], np.float32)

    def logits(self, rows: Ints) -> Floats:
        """Return (members, frames)."""
        return np.hstack([self.logits_from(self.inputs.shared(own), self.blocks(own)) for own in chunks(rows)])

    def logits_from(self, shared: Floats, blocks: Sequence[Floats]) -> Floats:
        """Return the logits of alone and of a member for each block. `shared` is overwritten."""
        count = 1 + len(blocks)
        raw = family_logits(self.members[:count], self.scale.apply(shared), blocks)
        return (raw * self.platt[:count, :1] + self.platt[:count, 1:]).clip(-_SUREST_LOGIT, _SUREST_LOGIT)

    def blocks(self, rows: Ints) -> list[Floats]:
        return self.inputs.blocks(rows, self._column_sets, self._cut_mean)

    def outcome(self) -> Outcome:
        return outcomes([self])[0]

    def alone_on_select_speakers(self) -> tuple[Floats, Ints]:
        """Return the logits and labels of the select speakers' labelled frames."""
        rows = self.inputs.design.rows_of(self.inputs.split.select)
        rows = rows[self.labels[rows] != DROPPED]
        return np.hstack([self.logits_from(self.inputs.shared(own), [])[0] for own in chunks(rows)]), self.labels[rows]


def outcomes(families: Sequence[Family]) -> list[Outcome]:
    """Score families of the same inputs and added columns on the reported speakers."""
    inputs = families[0].inputs
    rows = inputs.design.rows_of(inputs.split.report)
    logits = _logits_together(families, rows, np.ones((len(families), len(rows)), bool))
    return [Outcome(own, own >= threshold) for own, threshold in zip(logits, thresholds(families), strict=True)]


def thresholds(families: Sequence[Family]) -> list[Floats]:
    """Return (members, 1) for each: the logits that catch `RECALL` of the select speakers' positive frames."""
    inputs = families[0].inputs
    rows = inputs.design.rows_of(inputs.split.select)
    positives = _logits_together(families, rows, np.array([family.labels[rows] == 1 for family in families]))
    return [np.quantile(own, 1 - RECALL, axis=1, method="lower", keepdims=True) for own in positives]


def _logits_together(families: Sequence[Family], rows: Ints, wanted: Bools) -> list[Floats]:
    """Return each family's logits at the rows that it wants, (families, rows), reading each row once.

    A family meets the same chunks whichever others are present, so that a resumed run rounds alike.
    """
    found: list[list[Floats]] = [[] for _ in families]
    for chunk, by_family in zip(chunks(rows), chunks(wanted.T), strict=True):
        if (read := by_family.any(axis=1)).any():
            shared, blocks = families[0].inputs.shared(chunk[read]), families[0].blocks(chunk[read])
            for family, own, logits in zip(families, by_family[read].T, found, strict=True):
                logits.append(family.logits_from(shared[own], [block[own] for block in blocks]))
    return [np.hstack(own) for own in found]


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
