from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from turnprobe.extract.corpus.model import Segment
from turnprobe.extract.corpus.turns import LAPSED, OVERLAPPED, UNFINISHED, TurnRules, build_turns


def turns(*spans, mixed=False, region_end=100):
    channels = {"ann": 0, "bob": 1, "cat": 2}
    segments = [Segment(name, start, end, 0 if mixed else channels[name]) for name, start, end in spans]
    return build_turns(segments, region_end, TurnRules())


def ends(*spans, **options):
    return [(turn.speaker, turn.end) for turn in turns(*spans, **options) if not turn.left_out]


def test_a_backchannel_does_not_end_the_turn():
    # ann |--------|  |------|
    # bob        |---|           |-----|
    spans = ("ann", 0, 4), ("bob", 3.6, 4.3), ("ann", 4.6, 8), ("bob", 9, 12)
    assert ends(*spans) == [("ann", 8), ("bob", 12)]
    assert turns(*spans)[0].pauses() == [(4, 4.6)]


def test_a_short_answer_in_a_longer_silence_is_a_turn():
    # ann |-----|       |-----|
    # bob         |-|
    assert ends(("ann", 0, 3), ("bob", 3.4, 3.8), ("ann", 4.5, 7)) == [("ann", 3), ("bob", 3.8), ("ann", 7)]


def test_speech_wholly_inside_the_holders_takes_no_floor():
    assert ends(("ann", 0, 10), ("bob", 2, 8), ("ann", 10.5, 12)) == [("ann", 12)]


def test_words_annotated_one_by_one_still_take_the_floor():
    # ann |------|     |-----|
    # bob     |-||-||-|
    words = [("bob", start, start + 0.5) for start in (3.2, 3.75, 4.3)]
    assert ends(("ann", 0, 4), *words, ("ann", 4.9, 8)) == [("ann", 4), ("bob", 4.8), ("ann", 8)]


def test_a_lapse_starts_afresh_and_leaves_out_the_part_before():
    first, second, _ = turns(("ann", 0, 2), ("ann", 4.5, 6), ("bob", 9, 10))
    assert (first.left_out, second.left_out, second.start) == (LAPSED, None, 4.5)
    assert ends(("ann", 0, 2), ("ann", 4, 6)) == [("ann", 6)]


def test_with_a_channel_each_the_tail_stops_at_the_speakers_own_next_speech():
    # ann |-----|   |-|
    # bob        |---------|
    spans = ("ann", 0, 3), ("bob", 3.2, 8), ("ann", 4, 4.4)
    assert [turn.tail_end for turn in turns(*spans)] == approx([4, 9.3])
    assert [turn.tail_end for turn in turns(*spans, mixed=True)] == approx([3.2, 9.3])


def test_in_mixed_audio_a_turn_that_ends_under_other_speech_is_left_out():
    spans = ("ann", 0, 3), ("bob", 2.5, 6)
    assert [turn.left_out for turn in turns(*spans, mixed=True)] == [OVERLAPPED, None]
    assert [turn.left_out for turn in turns(*spans)] == [None, None]
    assert ends(("ann", 0, 3), ("bob", 3, 6), mixed=True) == [("ann", 3), ("bob", 6)]


def test_a_turn_that_runs_into_the_end_is_left_out_and_a_tail_stops_there():
    assert turns(("ann", 0, 10), region_end=10)[0].left_out == UNFINISHED
    assert turns(("ann", 0, 9.5), region_end=10)[0].tail_end == 10


def test_two_speakers_with_the_same_times_give_the_same_turns_in_either_order():
    # ann |-|   |-|
    # bob       |-|
    first, ann, bob = ("ann", 0, 0.1), ("ann", 1.2, 1.3), ("bob", 1.2, 1.3)
    assert ends(first, ann, bob) == ends(first, bob, ann)


spans = st.tuples(st.sampled_from(["ann", "bob", "cat"]), st.integers(0, 300), st.integers(1, 40))


@given(st.lists(spans, min_size=1, max_size=25), st.booleans(), st.randoms(use_true_random=False))
def test_no_tail_holds_speech_and_order_does_not_matter(drawn, mixed, random):
    segments = [(name, start / 10, (start + length) / 10) for name, start, length in drawn]
    found = turns(*segments, mixed=mixed)
    for turn in (turn for turn in found if not turn.left_out):
        heard = [(start, end) for name, start, end in segments if mixed or name == turn.speaker]
        assert not any(max(start, turn.end) < min(end, turn.tail_end) - 1e-6 for start, end in heard)
    random.shuffle(segments)
    assert ends(*segments, mixed=mixed) == [(turn.speaker, turn.end) for turn in found if not turn.left_out]
