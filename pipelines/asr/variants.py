"""The conditions of `nonverbal`: the five switches, their ablation and the paper's sweeps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

SWITCHES = ("curriculum", "frame_loss", "scaffolding", "balance", "conversion")
SWEEPS = ("rare", "scaffold", "conversion")
FULL, WORDS_ONLY = "full", "words_only"

_KEPT_PERCENTS = (25, 50)


@dataclass(frozen=True)
class Variant:
    curriculum: bool = True
    frame_loss: bool = True
    scaffolding: bool = True
    balance: bool = True
    conversion: bool = True
    kept_percent: int = 100  # of the rarest tag's examples
    scaffold_tag: str | None = None  # in place of the related ones
    voices: int | None = None  # fewer than were converted to
    words_only: bool = False

    @classmethod
    def of_words_only(cls) -> "Variant":
        return cls(False, False, False, False, False, words_only=True)

    @property
    def name(self) -> str:
        if self.words_only:
            return WORDS_ONLY
        parts = [f"no_{switch}" for switch in SWITCHES if not getattr(self, switch)]
        if self.kept_percent < 100:
            parts.append(f"rare_{self.kept_percent}")
        if self.scaffold_tag:
            parts.append(f"scaffold_{self.scaffold_tag[1:-1]}")
        if self.voices:
            parts.append(f"voices_{self.voices}")
        return "+".join(parts) or FULL

    @property
    def first_stage(self) -> "Variant":
        """Balance, scaffolding and conversion act in stage 2, so conditions that differ only in them share stage 1."""
        kept = Variant(self.curriculum, self.frame_loss, kept_percent=self.kept_percent)
        return self if self.words_only else kept

    def ablated(self) -> list["Variant"]:
        return [replace(self, **{switch: False}) for switch in SWITCHES if getattr(self, switch)]  # type: ignore[arg-type]

    def swept(self, sweep: str, common_tags: Sequence[str], voices: int) -> list["Variant"]:
        if sweep == "rare":
            return [replace(self, kept_percent=percent) for percent in _KEPT_PERCENTS]
        if sweep == "scaffold":
            return [
                replace(self, scaffolding=False),
                *(replace(self, scaffolding=True, scaffold_tag=t) for t in common_tags),
            ]
        amounts = [(False, None), *((True, count) for count in sorted({1, voices // 2} - {0, voices})), (True, None)]
        return [replace(self, balance=b, conversion=on, voices=count) for b in (True, False) for on, count in amounts]
