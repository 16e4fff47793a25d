import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from turnprobe.extract.frames import rng_for
from turnprobe.recognizers import rare_tags
from turnprobe.recognizers.batches import bucketed

TAG_SETS = st.lists(
    st.sampled_from(
        [()] * 3 + [("<breath>",)] * 30 + [("<laugh>",)] * 9 + [("<cry>",), ("<cry>", "<breath>"), ("<sigh>", "<cry>")]
    ),
    min_size=40,
    max_size=200,
)


@given(TAG_SETS, st.integers(2, 5))
def test_an_epoch_keeps_to_the_cap_and_scaffolds_only_with_common_related_tags(tags_of, cap):
    rows, lengths = np.arange(len(tags_of)), rng_for(0).integers(50, 500, len(tags_of))
    counts = rare_tags.tag_counts(rows, tags_of)
    rare = rare_tags.rare_tags(counts)
    epoch, scaffolds = rare_tags.balanced(rows, tags_of, rare, cap), rare_tags.scaffolds_for(rare, counts)
    batches = bucketed(epoch, lengths, 8, rng_for(1))
    extended = rare_tags.scaffolded(batches, rows, tags_of, scaffolds, lengths, rng_for(2))
    taken, is_rare = np.bincount(np.concatenate(extended)), np.array([bool(set(rare) & set(tags)) for tags in tags_of])
    assert (taken[is_rare] == cap).all()
    assert (np.bincount(epoch)[~is_rare] == 1).all()
    for batch, longer in zip(batches, extended, strict=True):
        assert longer[: len(batch)] == batch
        wanted = {related for row in batch for tag in tags_of[row] for related in scaffolds.get(tag, ())}
        assert all(wanted & set(tags_of[row]) and not is_rare[row] for row in longer[len(batch) :])
        assert (len(longer) > len(batch)) == any(wanted & set(tags_of[row]) for row in rows[~is_rare])
