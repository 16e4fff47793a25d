"""Whatever the reader, a turn whose speaker is heard in its tail gives no cut."""

import numpy as np
import pytest
import soundfile

from turnprobe import pipelines
from turnprobe.extract import UserError


@pytest.fixture
def call(calls, tmp_path):
    """Return a function that writes the first call with some of its turns' ends moved a second earlier."""
    turns = pipelines.cuts(calls, snap="off").query("recording == 'call00'")
    is_long = (turns["turn_end"] - turns["start"] > 2).to_numpy()
    samples, rate = soundfile.read(calls / "call00.flac")

    def write(early, echo=0.0):
        soundfile.write(tmp_path / "call.flac", 0.5 * (samples + echo * samples[:, ::-1]), rate)
        ends = turns["turn_end"] - (is_long & (np.cumsum(is_long) <= early))
        turns[["speaker", "channel", "start"]].assign(end=ends).to_csv(tmp_path / "call.csv", index=False)
        return tmp_path

    return write, turns["turn_end"][is_long].tolist()


@pytest.mark.parametrize("echo", [0, 0.2])
def test_a_turn_that_ends_in_mid_speech_is_left_out_but_the_other_sides_echo_is_no_speech(call, echo, capsys):
    write, ends = call
    options = {"snap": "off", "lapse": 10}
    whole = pipelines.cuts(write(0, echo), **options)["turn_end"].tolist()
    assert "in the tail" not in capsys.readouterr().err
    assert pipelines.cuts(write(1, echo), **options)["turn_end"].tolist() == [end for end in whole if end != ends[0]]
    assert "Left out 1 turn that had their own speaker's voice in the tail" in capsys.readouterr().err


def test_many_such_turns_stop_the_run(call):
    write, ends = call
    with pytest.raises(UserError, match="The annotation does not fit the audio"):
        pipelines.cuts(write(len(ends)), snap="off")
