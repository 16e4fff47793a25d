import numpy as np
import pandas as pd
import pytest

from turnprobe.extract import UserError
from turnprobe.probes.layout import Frames
from turnprobe.probes.targets.conversation import Conversation, backchannels, hold_or_shift


def conversation(turns, pauses=(), others=()):
    """Ann's turns are (start, turn_end, end), and Bob's segments (start, end)."""
    cuts = pd.DataFrame(turns, columns=["start", "turn_end", "end"]).assign(speaker="ann", recording="call")
    cuts = cuts.assign(cut=cuts.index, frames=((cuts["end"] - cuts["start"]) * 25).round().astype(int))
    bob = pd.DataFrame(others, columns=["start", "end"], dtype=float).assign(speaker="bob", recording="call")
    inner = pd.DataFrame(pauses, columns=["cut", "start", "end"])
    return Conversation(Frames.of(cuts), cuts, inner, lambda: pd.concat([cuts, bob], ignore_index=True), 1.0)


def test_final_and_inner_pauses_are_asked_about_alike_and_before_speech_can_resume():
    turns = [(10, 12, 13), (20, 21, 21.12), (30, np.nan, 32)]  # The second's tail is short, and the third has no end.
    target = hold_or_shift(conversation(turns, [(0, 10.4, 10.6), (0, 11, 11.19), (2, 31, 31.7)]))
    assert target.labels.tolist() == [0, 1, 0]
    assert target.frames.cut.tolist() == [0, 0, 2]
    # With its frame of grace, each has heard just 200 ms of its pause.
    assert ((target.frames.position + 2) / 25).tolist() == [0.6, 2.2, 1.2]
    assert target.rows.tolist() == [13, 53, 75 + 28 + 28]


def test_the_half_second_before_a_backchannel_is_positive_until_it_can_be_heard():
    # ann |------------------------------|
    # bob           |--|    |-||-||-|  |----|     a backchannel, a long remark word by word, and the next turn
    bob = [(1.0, 1.2), (1.6, 2.0), (2.1, 2.4), (2.5, 2.8), (3.6, 4.2)]
    labels = backchannels(conversation([(0, 4, 4.4)], others=bob)).labels
    drawn = "".join("-+."[label] for label in labels)
    assert drawn == "-" * 12 + "+" * 12 + "." * 6 + "-" * 9 + "." * 31 + "-" * 19 + "." * 21


def test_a_corpus_with_no_listener_is_refused():
    with pytest.raises(UserError, match="No listener gives a backchannel"):
        backchannels(conversation([(0, 4, 4.4)]))
