"""The words in which a report speaks of its target."""

import math
from dataclasses import dataclass, field

_TIME_SHIFT = "time shift"
_MOVES = {
    _TIME_SHIFT: "rolled in time inside each cut",
    "same speaker": "shuffled among each speaker's {unit}s",
    "other speaker": "taken from another speaker",
}
_SURVIVORS = {
    _TIME_SHIFT: "it tells of the speaker or the cut, not of the moment",
    "same speaker": "it tells of the speaker, not of the {unit}",
    "other speaker": "it tells nothing of this speaker",
}


@dataclass(frozen=True)
class Wording:
    """The manifest's `probe.target`. The defaults are for results that have none, which are of turn ends."""

    source: str = "turn-end"
    kind: str = "auto"
    subject: str = "turn ends"
    unit: str = "frame"
    classes: list[str] = field(default_factory=lambda: ["mid-turn", "turn end"])
    notes: list[str] = field(default_factory=list)
    control: str = _TIME_SHIFT
    collar: str = "10"
    gives_clock: bool = True
    counts: list[int] = field(default_factory=list)  # of labelled units in each class

    @property
    def is_turn_end(self) -> bool:
        return self.source == Wording.source

    @property
    def task(self) -> str:
        return "end-of-turn detection" if self.is_turn_end else f"predicting {self.subject}"

    @property
    def predicts(self) -> str:
        return f"{'detects' if self.is_turn_end else 'predicts'} {self.subject}"

    @property
    def signal(self) -> str:
        """What a corrected gain is made of."""
        return "timing" if self.control == _TIME_SHIFT else "information"

    @property
    def controlled(self) -> str:
        return "time-shifted" if self.control == _TIME_SHIFT else "shuffled"

    @property
    def shortcut(self) -> str:
        return "a speaker or cut shortcut" if self.control == _TIME_SHIFT else "a speaker shortcut"

    @property
    def moved(self) -> str:
        return _MOVES[self.control].format(unit=self.unit)

    @property
    def survivor(self) -> str:
        return _SURVIVORS[self.control].format(unit=self.unit)

    @property
    def metric(self) -> str:
        """The one that is shown beside the bits."""
        return "auc" if self.classes else "r2"

    @property
    def metric_name(self) -> str:
        return "AUC" if self.classes else "R²"

    @property
    def per_unit(self) -> str:
        return f"bits per {self.unit}"

    @property
    def chance_bits(self) -> float:
        return math.log2(len(self.classes))

    def detector_name(self, detector: str) -> str:
        if detector == "mlp":
            return "MLP"
        return "logistic" if self.classes else "ridge"

    def description(self) -> str:
        """Say what is labelled, and how the control moves the added stream."""
        total = f"{sum(self.counts):,} {self.unit}s have a label"
        listed = ", ".join(f"{name} {count:,}" for name, count in zip(self.classes, self.counts, strict=False))
        pooled = " Each cut's frames are averaged." if self.unit == "cut" else ""
        return f"{total}{f': {listed}' if listed else ''}.{pooled} In the control, the added stream is {self.moved}."
