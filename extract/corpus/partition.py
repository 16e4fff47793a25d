"""Which utterances train a recogniser, which stop its training, and which test it."""

from collections.abc import Iterable, Mapping

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import rng_for

SPLIT = "split"
TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")

_SPELLINGS = {
    **dict.fromkeys((TRAIN, "training"), TRAIN),
    **dict.fromkeys((VALIDATION, "valid", "val", "dev", "development"), VALIDATION),
    **dict.fromkeys((TEST, "testing", "eval", "evaluation"), TEST),
}
_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.1


def split_named(name: str) -> str | None:
    return _SPELLINGS.get(name.strip().casefold())


def parse_split(name: str, source: str) -> str:
    if (split := split_named(name)) is None:
        raise UserError(f"{source}: the split is {name!r}. Write train, validation or test.")
    return split


def in_dealing_order(speakers: Iterable[str]) -> list[str]:
    """Shuffle by each name's own luck, so that two commands on the same speakers agree."""
    return sorted(set(speakers), key=lambda speaker: rng_for(SPLIT, speaker).random())


def deal_speakers(speakers: Iterable[str], given: Mapping[str, str] | None = None) -> dict[str, str]:
    """Give a fifth of the speakers to the test and a tenth to validation, counting those already `given`."""
    order, dealt = in_dealing_order(speakers), dict(given or {})
    for split, share in ((TEST, _TEST_SHARE), (VALIDATION, _VALIDATION_SHARE)):
        free = [speaker for speaker in order if speaker not in dealt]
        wanted = max(round(share * len(order)), 1) - sum(dealt.get(speaker) == split for speaker in order)
        dealt |= dict.fromkeys(free[: max(min(wanted, len(free) - 1), 0)], split)
    return dict.fromkeys(order, TRAIN) | dealt


def complete_splits(speakers: list[str], given: list[str]) -> list[str]:
    """Return each utterance's split. Where the corpus brings its own, only a part that it lacks is drawn."""
    training = [speaker for speaker, split in zip(speakers, given, strict=True) if split in ("", TRAIN)]
    lacking = set(SPLITS) - set(given)
    dealt = {speaker: split for speaker, split in deal_speakers(training).items() if split in lacking}
    return [
        dealt.get(speaker, TRAIN) if split in ("", TRAIN) else split
        for speaker, split in zip(speakers, given, strict=True)
    ]
