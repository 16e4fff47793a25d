"""A study's design: its target and protocol, and which frames are fitted, selected on and reported."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import DROPPED, Bools, Ints, Labels, classes_of, rng_for
from turnprobe.probes.layout import Frames
from turnprobe.probes.sampling import evenly_drawn
from turnprobe.probes.splits import QUARTERS, Split, deal_units, split_for, too_small
from turnprobe.probes.targets.target import Target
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
    def __init__(self, target: Target, protocol: Protocol, seed: int, units: Units | None = None) -> None:
        self.target, self.protocol, self.seed = target, protocol, seed
        self._labels: dict[str, Labels] = {}
        self.speaker_count = int(target.frames.cut_speakers.max()) + 1
        frames, by_class = target.frames, self.class_counts()
        self.usable: Bools = by_class.sum(axis=1) > 0 if target.complete_speakers is None else target.complete_speakers
        cuts = (self.usable[frames.cut_speakers] & (frames.cut_lengths > 0)).sum()
        if problem := too_small(int(self.usable.sum()), int(cuts)):
            needed = "frames both near a turn end and well before" if target.is_plentiful else "a label"
            raise UserError(f"{problem} A speaker is usable if they have {needed}.")

        self.units = units if units and protocol.rotates else Units.apart(self.speaker_count)
        counts = np.bincount(frames.speaker) if target.is_plentiful else by_class
        quarters = deal_units(counts, self.usable, self.units.by_recording, seed)
        self.splits = [split_for(quarters, rotation) for rotation in range(QUARTERS if protocol.rotates else 1)]
        if not (target.is_plentiful or self.supports()):
            holders = (by_class > 0).sum(axis=0)
            raise UserError(
                f"Only {holders.min()} speakers have a {target.meaning.unit} of the class "
                f"{target.meaning.classes[holders.argmin()]}, which leaves some split by speaker without one. "
                "Extract more recordings."
            )

    @property
    def frames(self) -> Frames:
        return self.target.frames

    @property
    def collar(self) -> str:
        """The main one, which is meant wherever none is given."""
        return self.target.collars[0]

    @property
    def gives_clock(self) -> bool:
        return self.protocol.gives_clock and self.target.gives_clock

    def over(self, target: Target) -> "Design":
        """Return the same splits for other frames of the same speakers."""
        other = copy(self)
        other.target, other._labels = target, {}
        vars(other).pop("shifts", None)
        return other

    @cached_property
    def shifts(self) -> list[Ints]:
        """For each repeat of the target's control, the row that each frame reads."""
        return [self.target.control.rows(self.frames, rng_for(self.seed, "shift", number)) for number in range(SHIFTS)]

    def labels(self, collar: str | None = None) -> Labels:
        if collar in (None, self.collar):
            return self.target.labels
        assert collar and self.target.labels_under
        if collar not in self._labels:
            self._labels[collar] = self.target.labels_under(collar)
        return self._labels[collar]

    def class_counts(self, collar: str | None = None) -> Ints:
        """Return (speakers, classes)."""
        classes, count = classes_of(self.labels(collar)), self.target.class_count
        cells = (self.frames.speaker * count + classes)[classes != DROPPED]
        return np.bincount(cells, minlength=self.speaker_count * count).reshape(-1, count)

    def supports(self, collar: str | None = None) -> bool:
        """Say whether every role in every split has frames of every class, and two speakers with any."""
        if collar not in (None, self.collar) and not self.target.labels_under:
            return False
        counts = self.class_counts(collar)
        roles = (counts[speakers] for split in self.splits for speakers in (split.fit, split.select, split.report))
        return all(role.any(axis=0).all() and role.any(axis=1).sum() >= 2 for role in roles)

    def rows_of(self, speakers: Bools) -> Ints:
        return np.flatnonzero(speakers[self.frames.speaker])

    def reported_rows(self, splits: list[Split] | None = None) -> Ints:
        """Return all frames of the reported speakers, split by split."""
        return np.concatenate([self.rows_of(split.report) for split in splits or self.splits])

    def scored_closely(self, split: Split) -> Ints:
        """Return the reported frames, or in a large run some cuts', for parts that keep many numbers for each."""
        return self.whole_cut_rows(split.report, MOST_CLOSELY_SCORED_FRAMES // len(self.splits) // self.target.outputs)

    def balanced_rows(
        self, speakers: Bools, collar: str | None = None, most: int = MOST_FIT_FRAMES, equally: bool = False
    ) -> Ints:
        """Draw the same frames for every input: as many of each class, or if labels are scarce, up to as many."""
        rows, target = self.rows_of(speakers), self.target
        rng = rng_for(self.seed, "balanced", collar or self.collar, np.flatnonzero(speakers).tolist())
        classes = classes_of(self.labels(collar)[rows])
        return np.sort(rows[evenly_drawn(classes, target.class_count, most, equally or target.is_plentiful, rng)])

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
