"""A target: labels, the control that suits them, and whether a clock is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from turnprobe.extract.frames import DROPPED, Bools, Ints, Labels, classes_of
from turnprobe.probes.controls import Control
from turnprobe.probes.layout import Frames

NO_COLLAR = "none"


@dataclass(frozen=True)
class Meaning:
    """What the labels stand for, in the words of a report."""

    subject: str  # as in "what prosody tells of turn ends"
    unit: str  # what has a label: a frame, a pause or a cut
    classes: tuple[str, ...] = ()  # none for numbers. Of two, the second is the one to detect.
    notes: tuple[str, ...] = ()  # what was decided and left out


@dataclass(frozen=True)
class Target:
    frames: Frames
    labels: Labels  # for each of those. Numbers are standardised.
    control: Control
    gives_clock: bool
    meaning: Meaning
    rows: Ints | None = None  # the cache's, if the frames are not all of them
    pooled: Ints | None = None  # how many frames from each of those rows on are averaged into one
    mean_and_deviation: tuple[float, float] = (0.0, 1.0)  # of numbers, as they were given

    # The labels may come in several widths, of which the first is `labels`.
    collars: tuple[str, ...] = (NO_COLLAR,)
    labels_under: Callable[[str], Labels] | None = None

    # Where each speaker must have plenty of each class, this says who does. Classes are then evened by drawing as many
    # of each. Otherwise labels may be scarce: all speakers count, and classes are evened by weights.
    complete_speakers: Bools | None = None

    @property
    def is_plentiful(self) -> bool:
        return self.complete_speakers is not None

    @property
    def class_count(self) -> int:
        return max(len(self.meaning.classes), 1)

    @property
    def outputs(self) -> int:
        """How many scores a detector gives for each frame."""
        return self.class_count if self.class_count > 2 else 1

    @property
    def cache_rows(self) -> Ints:
        return np.arange(len(self.labels)) if self.rows is None else self.rows

    @property
    def is_labelled(self) -> Bools:
        return classes_of(self.labels) != DROPPED

    def at(self, rows: Ints, scored: Bools, frames: Frames) -> "Target":
        """Keep these rows, laid out as `frames`, with the main labels where they are `scored`."""
        labels = self.labels[rows]
        labels[~scored] = np.nan if labels.dtype.kind == "f" else DROPPED
        kept_rows, collars = self.cache_rows[rows], self.collars[:1]
        return replace(self, frames=frames, labels=labels, rows=kept_rows, collars=collars, labels_under=None)
