"""Simulated corpora for each kind of target and label, made by the code that `--predict` uses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator

from tests.support.calibration import NARROW, judged
from tests.support.simulation import among_idle_columns, drifting_noise, widened
from turnprobe.extract.frames import FRAME_RATE, Floats, classes_of, rng_for
from turnprobe.probes.comparison import DETECTORS
from turnprobe.probes.design import PROTOCOLS, Design
from turnprobe.probes.layout import Frames
from turnprobe.probes.targets import annotated
from turnprobe.probes.targets.conversation import Conversation, backchannels, hold_or_shift
from turnprobe.probes.targets.target import Target

LABELS = ("binary", "classes", "numbers")
TARGETS = [
    ("hold-shift", "binary"),
    ("backchannel", "binary"),
    *((target, labels) for target in ("by frame", "by cut", "by speaker") for labels in LABELS),
]
# "identity" tells speakers apart and no more. "habit" is how a speaker's labels lean, which is a shortcut.
WITHOUT_INFORMATION = ("noise", "copy", "identity", "habit")

_CLASS_EDGES = {"binary": [0.4], "classes": [-0.9, -0.1, 0.8]}
_CUTS_EACH = {"hold-shift": 10, "backchannel": 5, "by frame": 5, "by cut": 25, "by speaker": 10}
_CUT_SECONDS, _SPAN_SECONDS = 3.0, 0.3


@dataclass(frozen=True)
class LabelCase:
    target: str
    labels: str
    speakers: int
    added: str = "cue"
    strength: float = 0.0
    dims: int = NARROW
    columns: int = 5


@dataclass(frozen=True)
class Labelled:
    target: Target
    layer: Floats
    habit: Floats  # of each speaker

    def added(self, kind: str, strength: float, rng: Generator) -> Floats:
        speaker = self.target.frames.speaker
        makers = {
            "noise": lambda: _noise(self.target, 4, rng),
            "copy": lambda: self.layer[:, :4],
            "identity": lambda: rng.normal(size=(len(self.habit), 4))[speaker] + 0.1 * _noise(self.target, 4, rng),
            "habit": lambda: self.habit[speaker, None] + 0.1 * _noise(self.target, 1, rng),
            "cue": lambda: strength * _codes(self.target, 1) + _noise(self.target, 1, rng),
        }
        return makers[kind]().astype(np.float32)


def labelled(case: LabelCase, rng: Generator) -> Labelled:
    habit, speakers = rng.normal(size=case.speakers), np.repeat(np.arange(case.speakers), _CUTS_EACH[case.target])
    names = [f"cut{number}" for number in range(len(speakers))]
    cuts = pd.DataFrame({"cut": names, "recording": names, "speaker": speakers, "start": 0.0, "end": _CUT_SECONDS})
    cuts = cuts.assign(turn_end=rng.uniform(0.5, 2.7, len(cuts)), frames=round(_CUT_SECONDS * FRAME_RATE))
    target = _target(case, Frames.of(cuts), cuts, habit[speakers], rng)
    layer = _noise(target, NARROW, rng) + 0.4 * rng.normal(size=(case.speakers, NARROW))[target.frames.speaker]
    layer[:, :4] += 0.35 * _codes(target, 4)
    return Labelled(target, layer.astype(np.float32, order="C"), habit)


def label_trial(case: LabelCase, number: int, detectors=DETECTORS) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = rng_for("labels", case.target, case.labels, case.speakers, case.added, case.dims, case.columns, number)
    corpus = labelled(case, rng)
    added = among_idle_columns(corpus.added(case.added, case.strength, rng), case.columns, rng)
    layer = widened(corpus.layer, corpus.target.frames.speaker, case.dims, rng) if case.dims > NARROW else corpus.layer
    return judged(Design(corpus.target, PROTOCOLS["strict"], number), [layer], added, detectors)


def _target(case: LabelCase, frames: Frames, cuts: pd.DataFrame, habit: Floats, rng: Generator) -> Target:
    if case.target == "by speaker":  # By rank, so that no class is rare by luck.
        ranks = pd.Series(habit).rank(pct=True).to_numpy()
        return annotated.by_cut(frames, cuts, _texts(3.5 * (ranks - 0.5), case.labels), "auto", "label", [])
    if case.target == "by cut":
        leaning = 0.5 * habit + rng.normal(size=len(cuts))
        return annotated.by_cut(frames, cuts, _texts(leaning, case.labels), "auto", "label", [])
    starts = np.arange(0.3, _CUT_SECONDS - 0.5, 2 * _SPAN_SECONDS)
    spans = pd.DataFrame({"number": np.repeat(cuts.index, len(starts)), "start": np.tile(starts, len(cuts))})
    spans, leaning = spans.assign(end=spans["start"] + _SPAN_SECONDS), 0.5 * habit[spans["number"]]
    leaning += rng.normal(size=len(spans))
    if case.target == "by frame":
        spans = spans.assign(label=_texts(leaning, case.labels))
        return annotated.by_frame(frames, cuts, spans, cuts.index.to_numpy(), "auto", "label", [])
    is_in_turn = spans["end"] < cuts["turn_end"].to_numpy()[spans["number"]]
    events = spans[is_in_turn & (leaning > (0 if case.target == "hold-shift" else 0.5))]
    late = rng.uniform(-_SPAN_SECONDS / 2, 0, len(events))  # or the clock would know where they may be
    events = events.assign(start=events["start"] + late, end=events["end"] + late)
    events = events.assign(**dict.fromkeys(("cut", "recording"), cuts["cut"].to_numpy()[events["number"]]), speaker=-1)
    conversation = Conversation(frames, cuts, events, lambda: pd.concat([cuts, events], ignore_index=True), 1.0)
    return (hold_or_shift if case.target == "hold-shift" else backchannels)(conversation)


def _texts(values: Floats, labels: str) -> pd.Series:
    return pd.Series(values.round(3) if labels == "numbers" else np.digitize(values, _CLASS_EDGES[labels])).astype(str)


def _codes(target: Target, dims: int) -> Floats:
    """Return (rows, dims): how the label moves each column. Several classes each move them in their own way."""
    if not target.meaning.classes:
        return np.repeat(np.nan_to_num(target.labels)[:, None], dims, axis=1)
    turns = 2 * np.pi * classes_of(target.labels)[:, None] / target.class_count
    phases = np.arange(dims) * np.pi / 2 * (target.class_count > 2)
    return np.cos(turns + phases) * target.is_labelled[:, None]


def _noise(target: Target, dims: int, rng: Generator) -> Floats:
    rows = len(target.labels)
    return drifting_noise(rows, dims, rng) if target.rows is None else rng.standard_normal((rows, dims), np.float32)
