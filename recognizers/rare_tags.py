"""Which utterances an epoch takes, and with which company: capped balancing and scaffolding."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.random import Generator

from turnprobe.extract.frames import Ints

TagsOf = Sequence[Collection[str]]  # by row

# Sounds made with the same breath and voice, or the same parts of the mouth. Any other tag takes all common ones.
RELATED = {
    "<cry>": ("<breath>", "<laugh>", "<sigh>"),
    "<laugh>": ("<breath>", "<cry>"),
    "<sigh>": ("<breath>",),
    "<cough>": ("<breath>", "<laugh>"),
    "<breath>": ("<sigh>", "<laugh>"),
    "<swallow>": ("<smack>", "<breath>"),
    "<smack>": ("<swallow>", "<breath>"),
}

_RARE_SHARE = 0.2
_MOST_COMPANIONS = 2
_NEAREST = 20


def tag_counts(rows: Collection[int], tags_of: TagsOf) -> Counter[str]:
    """Count the utterances that hold each tag."""
    return Counter(tag for row in rows for tag in sorted(set(tags_of[row])))


def rare_tags(counts: Mapping[str, int]) -> list[str]:
    """Return the tags with under a fifth of the commonest's examples, the rarest first."""
    return sorted((tag for tag in counts if counts[tag] < _RARE_SHARE * max(counts.values())), key=counts.__getitem__)


def balanced(rows: Ints, tags_of: TagsOf, rare: Collection[str], cap: int) -> Ints:
    """Repeat the utterances of rare tags toward the commonest tag's count, each at most `cap` times in all."""
    counts = tag_counts(rows.tolist(), tags_of)
    factors = {tag: min(max(counts.values()) // counts[tag], cap) for tag in rare if counts[tag]}
    return np.repeat(rows, [max((factors.get(tag, 1) for tag in tags_of[row]), default=1) for row in rows])


def scaffolds_for(rare: Collection[str], counts: Mapping[str, int]) -> dict[str, list[str]]:
    common = [tag for tag in counts if tag not in rare]
    return {tag: [other for other in common if other in RELATED.get(tag, ())] or common for tag in rare}


def scaffolded(
    batches: list[list[int]],
    rows: Ints,
    tags_of: TagsOf,
    scaffolds: Mapping[str, Collection[str]],
    lengths: Ints,
    rng: Generator,
) -> list[list[int]]:
    """Add to each batch that holds a rare tag some utterances of like length with a common, related tag.

    Those hold no rare tag themselves, so they never take an example past its cap.
    """
    ordered = [
        row for row in rows[np.argsort(lengths[rows], kind="stable")] if scaffolds.keys().isdisjoint(tags_of[row])
    ]
    pools = {
        tag: np.array([row for row in ordered if not set(related).isdisjoint(tags_of[row])], dtype=int)
        for tag, related in scaffolds.items()
    }
    pool_lengths = {tag: lengths[pool] for tag, pool in pools.items()}
    extended = []
    for batch in batches:
        needy = [(row, tag) for row in batch for tag in sorted(tags_of[row]) if len(pools.get(tag, ()))]
        company = []
        for row, tag in needy[:_MOST_COMPANIONS]:
            near = pool_lengths[tag].searchsorted(lengths[row])
            company.append(int(rng.choice(pools[tag][max(near - _NEAREST, 0) : near + _NEAREST])))
        extended.append(batch + company)
    return extended
