import numpy as np
import parselmouth
import pytest
import soundfile

from turnprobe import pipelines
from turnprobe.extract import Cache, UserError
from turnprobe.extract.synthetic.calls import write_calls


def test_the_corpus_is_seeded(calls, tmp_path):
    write_calls(tmp_path / "again", calls=1, turns=10)
    for name in ("call00.flac", "call00.rttm"):
        assert (tmp_path / "again" / name).read_bytes() == (calls / name).read_bytes()


@pytest.mark.slow
def test_by_default_it_has_over_40_speakers_who_can_all_be_heard(tmp_path):
    write_calls(tmp_path / "calls", turns=2)
    cuts = pipelines.cuts(tmp_path / "calls", snap="off")
    assert cuts["speaker"].nunique() > 40
    for cut in cuts.itertuples():
        samples, rate = soundfile.read(cut.audio)
        assert samples[round(cut.start * rate) : round(cut.turn_end * rate), cut.channel].std() > 0.01


def test_it_has_pauses_and_backchannels_and_every_turn_becomes_a_cut(calls, extracted):
    cache = Cache.open(extracted)
    assert len(cache.cuts) == 60
    assert (cache.pauses["end"] - cache.pauses["start"] > 0.2).sum() > 30
    lengths = [float(line.split()[4]) for rttm in calls.glob("*.rttm") for line in rttm.read_text().splitlines()]
    assert sum(length < 0.55 for length in lengths) > 5


def test_pitch_falls_at_turn_ends_and_not_before_pauses(calls):
    cuts = pipelines.cuts(calls, snap="off")
    moves = {True: [], False: []}
    for rttm in sorted(calls.glob("*.rttm"))[:3]:
        sound = parselmouth.Sound(str(rttm.with_suffix(".flac")))
        for _, name, channel, start, length, *_ in map(str.split, rttm.read_text().splitlines()):
            end = float(start) + float(length)
            pitch = sound.extract_channel(int(channel)).extract_part(end - min(float(length), 0.6), end).to_pitch()
            voiced = pitch.selected_array["frequency"][pitch.selected_array["frequency"] > 0]
            is_end = (abs(cuts[cuts["recording"] == name]["turn_end"] - end) < 0.003).any()
            moves[is_end].append(12 * np.log2(np.median(voiced[-3:]) / np.median(voiced[:3])))
    assert np.median(moves[True]) < -2 < 0 < np.median(moves[False])


def test_it_does_not_write_over_other_files(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(UserError, match="holds other files"):
        write_calls(tmp_path)
