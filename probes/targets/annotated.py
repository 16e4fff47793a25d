"""Targets from a user's own labels: one for each cut, or for stretches of time."""

import numpy as np
import pandas as pd

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import DROPPED, FRAME_RATE, Ints, Labels, classes_of
from turnprobe.probes.controls import OTHER_SPEAKER, SAME_SPEAKER, TIME_SHIFT
from turnprobe.probes.layout import Frames
from turnprobe.probes.targets.kinds import NUMBERS, Coded, coded, is_empty, named
from turnprobe.probes.targets.target import Meaning, Target
from turnprobe.probes.targets.turn_ends import turn_end_frames

_MOST_VARIATION_WITHIN_SPEAKERS = 0.05
_UNMARKED = "unmarked"


def by_cut(frames: Frames, cuts: pd.DataFrame, texts: pd.Series, kind: str, subject: str, notes: list[str]) -> Target:
    """Pool each labelled cut's frames. A turn's tail is left out, as its length only tells who spoke next."""
    if (empty := is_empty(texts)).all():
        raise UserError(f"{subject} is empty for every cut.")
    found = coded(texts[~empty], cuts["speaker"][~empty], kind, subject)
    notes = [*found.notes, *notes]
    if empty.any():
        notes.append(f"Cuts left out for having no label: {empty.sum():,}, namely {named(list(cuts['cut'][empty]))}.")
    is_kept = classes_of(found.labels) != DROPPED
    numbers, labels = np.flatnonzero(~empty)[is_kept], found.labels[is_kept]
    rows, control = frames.firsts[numbers], SAME_SPEAKER
    if _share_within_speakers(labels, frames.cut_speakers[numbers]) <= _MOST_VARIATION_WITHIN_SPEAKERS:
        control = OTHER_SPEAKER
        notes.append("The label is the speaker's own: it hardly varies between one speaker's cuts.")
    pooled = np.clip(turn_end_frames(cuts) + 1, 1, frames.cut_lengths)[numbers]
    meaning = Meaning(subject, "cut", found.classes, tuple(notes))
    return Target(frames.at(rows), labels, control, False, meaning, rows, pooled, found.mean_and_deviation)


def by_frame(
    frames: Frames, cuts: pd.DataFrame, spans: pd.DataFrame, covered: Ints, kind: str, subject: str, notes: list[str]
) -> Target:
    """A frame takes the label of the span that holds its centre.

    `spans` has a row for each span in each cut that it meets: that cut's `number`, `start`, `end` and `label`.
    `covered` are the cuts whose recordings were annotated at all.
    """
    origins, lengths = cuts["start"].to_numpy()[spans["number"]], frames.cut_lengths[spans["number"]]
    first, end = (
        np.ceil(np.round((spans[edge].to_numpy() - origins) * FRAME_RATE - 0.5, 6)).clip(0, lengths).astype(int)
        + frames.firsts[spans["number"]]
        for edge in ("start", "end")
    )
    if missed := int((end <= first).sum()):
        notes = [*notes, f"Spans left out for holding no frame's centre: {missed:,} of {len(spans):,}."]
    spans, first, end = spans[end > first].reset_index(drop=True), first[end > first], end[end > first]
    if spans.empty:
        raise UserError(f"No span of {subject} holds a frame of any cut. Check that its times are in seconds.")

    marks_only = spans["label"].str.strip().str.casefold().nunique() == 1 and kind != NUMBERS
    if marks_only:
        note = f"There is only one label, so all other frames of the annotated recordings count as {_UNMARKED}."
        found = Coded(np.ones(len(spans), np.int8), (_UNMARKED, spans["label"].iloc[0]), [note])
    else:
        found = coded(spans["label"], pd.Series(frames.cut_speakers[spans["number"]]), kind, subject)
    labels, clashes = _painted(found.labels, first, end, len(frames.cut))
    if clashes:
        notes = [*notes, f"Frames left out for having two different labels: {clashes:,}."]
    if marks_only:
        labels[(labels == DROPPED) & np.isin(frames.cut, covered)] = 0
    meaning = Meaning(subject, "frame", found.classes, (*found.notes, *notes))
    return Target(frames, labels, TIME_SHIFT, True, meaning, mean_and_deviation=found.mean_and_deviation)


def _painted(of_spans: Labels, first: Ints, end: Ints, count: int) -> tuple[Labels, int]:
    """Return each frame's label, and how many are dropped for having two."""
    rows = np.concatenate([np.arange(*span) for span in zip(first, end, strict=True)])
    values, none = np.repeat(of_spans, end - first), np.nan if of_spans.dtype.kind == "f" else DROPPED
    labels = np.full(count, none, of_spans.dtype)
    labels[rows] = values
    clashing = np.unique(rows[labels[rows] != values])
    labels[clashing] = none
    return labels, len(clashing)


def _share_within_speakers(labels: Labels, speakers: Ints) -> float:
    values = labels[:, None] if labels.dtype.kind == "f" else np.eye(labels.max() + 1)[labels]
    return float(
        np.square(values - pd.DataFrame(values).groupby(speakers).transform("mean").to_numpy()).mean()
        / values.var(axis=0).mean()
    )
