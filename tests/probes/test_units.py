import numpy as np
import pandas as pd
import pytest

from tests.support.simulation import simulate
from turnprobe.extract.corpus.speaker_scope import recurring_roles
from turnprobe.extract.frames import rng_for
from turnprobe.probes.design import PROTOCOLS, Design
from turnprobe.probes.units import Units


def in_calls(speakers, role=""):
    frames = simulate(speakers, rng_for(0), cuts_each=8).frames
    of_cut = frames.cut_speakers
    return frames, Units.of(of_cut, pd.Series(of_cut // 2), pd.Series(np.where(of_cut % 2, role, "")))


def test_only_speakers_with_the_very_same_recordings_share_a_unit():
    heard = [(0, "a"), (1, "a"), (2, "b"), (3, "b"), (3, "c"), (4, "c"), (5, "d"), (5, "e"), (6, "e"), (6, "d")]
    speakers, recordings = zip(*heard, strict=True)
    units = Units.of(np.array(speakers), pd.Series(recordings), pd.Series([""] * len(heard)))
    assert units.by_recording.tolist() == units.by_role.tolist() == [0, 0, 1, 2, 3, 4, 4]


def test_both_sides_of_a_call_have_one_role_in_every_split_except_under_the_papers_protocol():
    frames, units = in_calls(40)
    for split in Design(frames.target, PROTOCOLS["strict"], 0, units).splits:
        assert all((role[::2] == role[1::2]).all() for role in vars(split).values())
    paper, without_units = (Design(frames.target, PROTOCOLS["paper"], 0, given).splits[0] for given in (units, None))
    assert (paper.report == without_units.report).all()


@pytest.mark.parametrize(("speakers", "role", "count"), [(40, "", 20), (40, "agent", 21), (12, "", 6), (8, "", 8)])
def test_the_units_that_are_resampled(speakers, role, count):
    frames, units = in_calls(speakers, role)
    assert len(set(units.resampled(frames.speaker))) == count


def test_a_role_recurs_only_if_it_takes_call_after_call_and_was_named_afresh_in_each():
    named = ["1:Agent", "1:caller", "2:agent", "2:caller", "3:A", "3:host", "agent"]
    recordings = ["1", "1", "2", "2", "3", "3", "4"]
    assert recurring_roles(recordings, named) == ["agent", "", "agent", "", "", "", ""]
