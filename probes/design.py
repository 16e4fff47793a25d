"""A study's design: its protocol, and which frames are fitted, selected on and reported."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import MAIN_COLLAR, Bools, Ints, rng_for
from turnprobe.probes.controls import control_rows
from turnprobe.probes.splits import QUARTERS, Split, deal_units, split_for, too_small
from turnprobe.probes.targets import NO_TURN_END, Frames, collar_labels
from turnprobe.probes.units import Units

MOST_FIT_FRAMES = 30_000
MOST_CLOSELY_SCORED_FRAMES = 600_000  # over all splits
SHIFTS = 5


@dataclass(frozen=True)
class Protocol:
    """The paper's protocol has every switch off."""

    gives_clock: bool = False
    residualises: bool = False
    scoring: str = "auc"
    weighs_added: bool = False  # by penalties of its own, and with its magnitudes
    checks_often: bool = False  # whether to stop the MLP, in a small sample
    rotates: bool = False  # and keeps units together, and widens its intervals


PROTOCOLS = {"strict": Protocol(True, True, "bits", True, True, True), "paper": Protocol()}


class Design:
    def __init__(self, frames: Frames, protocol: Protocol, seed: int, units: Units | None = None) -> None:
        self.frames, self.protocol, self.seed = frames, protocol, seed
        self._labels: dict[str, Ints] = {}
        frame_counts = np.bincount(frames.speaker)
        negatives, positives = (
            np.bincount(frames.speaker, self.labels(MAIN_COLLAR) == label, len(frame_counts)) for label in (0, 1)
        )
        goes_on = np.bincount(frames.cut_speakers, frames.turn_ends == NO_TURN_END, len(frame_counts)) > 0
        self.usable: Bools = (negatives > 0) & ((positives > 0) | goes_on)
        if problem := too_small(int(self.usable.sum()), int(self.usable[frames.cut_speakers].sum())):
            raise UserError(f"{problem} A speaker is usable if they have frames both near a turn end and well before.")

        self.units = units if units and protocol.rotates else Units.apart(len(frame_counts))
        quarters = deal_units(frame_counts, self.usable, self.units.by_recording, seed)
        self.splits = [split_for(quarters, rotation) for rotation in range(QUARTERS if protocol.rotates else 1)]

    def over(self, frames: Frames) -> "Design":
        """Return the same splits for other frames of the same speakers."""
        other = copy(self)
        other.frames, other._labels = frames, {}
        vars(other).pop("shifts", None)
        return other

    @cached_property
    def shifts(self) -> list[Ints]:
        """For each time-shift control, the row that each frame reads."""
        return [control_rows(self.frames, rng_for(self.seed, "shift", number)) for number in range(SHIFTS)]

    def labels(self, collar: str) -> Ints:
        if collar not in self._labels:
            self._labels[collar] = collar_labels(self.frames, collar)
        return self._labels[collar]

    def supports(self, collar: str) -> bool:
        """Say whether every role in every split has frames of both classes, and two speakers with any."""
        labels = self.labels(collar)
        counts = np.array([np.bincount(self.frames.speaker, labels == label, len(self.usable)) for label in (0, 1)])
        roles = (counts[:, speakers] for split in self.splits for speakers in (split.fit, split.select, split.report))
        return all(role.any(axis=1).all() and role.any(axis=0).sum() >= 2 for role in roles)

    def rows_of(self, speakers: Bools) -> Ints:
        return np.flatnonzero(speakers[self.frames.speaker])

    def reported_rows(self, splits: list[Split] | None = None) -> Ints:
        """Return all frames of the reported speakers, split by split."""
        return np.concatenate([self.rows_of(split.report) for split in splits or self.splits])

    def scored_closely(self, split: Split) -> Ints:
        """Return the reported frames, or in a large run some cuts', for parts that keep many numbers for each."""
        return self.whole_cut_rows(split.report, MOST_CLOSELY_SCORED_FRAMES // len(self.splits))

    def balanced_rows(self, speakers: Bools, collar: str, most: int = MOST_FIT_FRAMES) -> Ints:
        """Draw as many frames of one class as of the other, the same ones for every input."""
        rows = self.rows_of(speakers)
        classes = [rows[self.labels(collar)[rows] == label] for label in (0, 1)]
        size = min(most // 2, *map(len, classes))
        rng = rng_for(self.seed, "balanced", collar, np.flatnonzero(speakers).tolist())
        return np.sort(np.concatenate([rng.choice(members, size, replace=False) for members in classes]))

    def sampled_rows(self, speakers: Bools, most: int) -> Ints:
        """Draw frames whatever their labels."""
        rng = rng_for(self.seed, "sampled", np.flatnonzero(speakers).tolist())
        return np.sort(rng.permutation(self.rows_of(speakers))[:most])

    def whole_cut_rows(self, speakers: Bools, most: int) -> Ints:
        """Draw whole cuts, until they hold about `most` frames."""
        rng = rng_for(self.seed, "cuts", np.flatnonzero(speakers).tolist())
        cuts = rng.permutation(np.flatnonzero(speakers[self.frames.cut_speakers]))
        enough = np.searchsorted(np.cumsum(self.frames.cut_lengths[cuts]), most) + 1
        return np.flatnonzero(np.isin(self.frames.cut, cuts[:enough]))
