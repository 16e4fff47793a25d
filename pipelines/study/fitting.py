"""One comparison, from arrays to its rows of the curve. The calibration runs exactly this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from turnprobe.analysis.gains import gain_rows, up_to_ceiling, with_surer_low
from turnprobe.analysis.metrics import Scorer
from turnprobe.extract.frames import Bools, Rows
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.probes.ceiling import Slopes, gain_ceiling
from turnprobe.probes.comparison import Answers, Comparison, FittedDetectors, make_detector, reported_answers, slopes_of
from turnprobe.probes.design import Design
from turnprobe.probes.inputs import Inputs

Loaded = tuple[list[Rows], Rows]  # what every detector gets, and the added stream


@dataclass(frozen=True)
class Fitted:
    """One detector at one collar, in one split."""

    answers: Comparison[Answers]
    is_linear: bool
    slopes: list[Slopes]  # around alone and around joint, where the protocol reports on every speaker
    penalties: dict[str, float]
    select_bits: float  # of alone, which chooses the best layer


def inputs_for(design: Design, split: int, loaded: Loaded) -> Inputs:
    return Inputs(design, design.splits[split], *loaded, clock=design.gives_clock)


def fit_split(design: Design, settings: Sequence[tuple[str, str]], split: int, loaded: Loaded) -> list[Fitted]:
    """Fit each pair of a detector and a collar."""
    inputs, results = inputs_for(design, split, loaded), {}
    batches = {
        (detector, collar): FittedDetectors(inputs, make_detector(detector, design), collar)
        for detector, collar in dict.fromkeys(settings)
    }
    for ((detector, collar), batch), by_member in zip(
        batches.items(), reported_answers([*batches.values()]), strict=True
    ):
        (answers,), (members,) = batch.named(by_member), batch.named(batch.members)
        slopes = slopes_of(inputs, [answers.alone, answers.joint], collar) if design.protocol.rotates else []
        select_bits = select_bits_of(batch) if split == 0 and collar == design.collar else np.nan
        penalties = {f"c_{name}": getattr(getattr(members, name), "C_", np.nan) for name in ("alone", "joint")}
        penalties["c_added"] = np.max(getattr(members.joint, "added_C_", penalties["c_joint"]))
        results[detector, collar] = Fitted(answers, detector == "logistic", slopes, penalties, select_bits)
    return [results[setting] for setting in settings]


def select_bits_of(batch: FittedDetectors) -> float:
    logits, labels = batch.alone_on_select_speakers()
    return Scorer(labels, np.zeros(len(labels), int), np.ones((1, 1))).bits(logits)[0]


def joined(by_split: Sequence[Fitted]) -> Comparison[Answers]:
    return Comparison.combine([fit.answers for fit in by_split], Answers.join)


def curve_rows(
    scored: ScoredFrames, by_split: Sequence[Fitted], collar: str | None = None, metrics: tuple[str, ...] = ()
) -> pd.DataFrame:
    """Return every quantity of each metric. Where there are slopes, the bits are about all that could be learnt."""
    comparison = joined(by_split)
    found = {metric: scored.intervals(comparison, metric, collar) for metric in metrics or scored.metrics}
    if slopes := [fit.slopes for fit in by_split if fit.slopes]:
        over_alone, over_joint = map(gain_ceiling, zip(*slopes, strict=True))
        # The first is loose for a large gain, and the second for a small one.
        bounds = [over_alone, found["bits"]["gain"]["high"] + over_joint]
        if scored.design.target.class_count > 1:  # The bits of numbers have no floor at 0.
            bounds.append(found["bits"]["alone"]["high"])
        found["bits"] = up_to_ceiling(found["bits"], min(bounds))
        if by_split[0].is_linear:  # Halfway between two networks is an ensemble, which gains with nothing added.
            halfway = comparison.map(lambda one: replace(one, logits=(one.logits + comparison.alone.logits) / 2))
            found["bits"] = with_surer_low(found["bits"], scored.intervals(halfway, "bits", collar))
    return pd.DataFrame(row for metric, intervals in found.items() for row in gain_rows(metric, intervals))


def judges_of(scored: ScoredFrames) -> tuple[ScoredFrames, Bools]:
    """Layers are compared on the speakers who do not choose the best one. Return their frames, and which those are."""
    judging = ~scored.design.splits[0].select[scored.design.frames.speaker[scored.rows]]
    return ScoredFrames(scored.design, scored.rows[judging]), judging


def layer_draws(scored: ScoredFrames, alone: Answers, select_bits: float) -> pd.DataFrame:
    judges, judging = judges_of(scored)
    return pd.DataFrame(judges.draws(alone.at(judging)) | {"tail": judges.bootstrap.tail, "select_bits": select_bits})
