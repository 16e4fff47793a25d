import shutil

import numpy as np
import pytest
import soundfile
from pytest import approx

from tests.support.corpora import RATE, write_call
from turnprobe import pipelines
from turnprobe.extract import UserError

TWO_TURNS = [("ann", 1, 1, 4), ("bob", 0, 4.5, 8)]


def cuts(corpus, **options):
    return pipelines.cuts(corpus, **{"snap": "off"} | options)


def test_without_named_channels_each_speaker_gets_their_loudest_despite_echo(tmp_path):
    found = cuts(write_call(tmp_path, "call", TWO_TURNS, echo=0.2, named_channels=False))
    assert found[["speaker", "channel", "end"]].to_numpy().tolist() == [["ann", 1, 5.3], ["bob", 0, 9.3]]


@pytest.mark.parametrize("options", [{"echo": 1.0}, {"echo": 0.8, "named_channels": False}, {"channels": 1}])
def test_one_signal_on_every_channel_is_mixed_audio(tmp_path, options):
    assert cuts(write_call(tmp_path, "call", TWO_TURNS, **options))["end"].tolist() == [4.5, 9.3]


def test_swapped_channels_are_an_error(tmp_path):
    write_call(tmp_path, "call", TWO_TURNS)
    soundfile.write(tmp_path / "call.wav", soundfile.read(tmp_path / "call.wav")[0][:, ::-1], RATE)
    with pytest.raises(UserError, match="much louder on another channel"):
        cuts(tmp_path)


def test_long_turns_keep_different_lengths_that_follow_their_names(tmp_path):
    segments = [(("ann", "bob")[n % 2], n % 2, 20 * n + 1, 20 * n + 19) for n in range(8)]
    found = cuts(write_call(tmp_path, "call", segments, seconds=165, rate=8000))
    kept = found["turn_end"] - found["start"]
    assert kept.between(5, 15).all()
    assert kept.nunique() == 8
    assert cuts(tmp_path, target="bob").equals(found[found["speaker"] == "bob"].reset_index(drop=True))


@pytest.mark.parametrize(
    ("casts", "scope", "people"),
    [
        ([("A", "B")] * 3, "auto", 6),
        ([("agent", "Caller")] * 3, "auto", 6),
        ([("SPEAKER_00", "SPEAKER_01")] * 3, "auto", 6),
        ([("MEE068", "FEO065"), ("MEE068", "MEE067"), ("FEO065", "MEE067")], "auto", 3),
        ([("spk01", "spk02"), ("spk03", "spk04"), ("spk05", "spk06"), ("spk01", "spk06")], "auto", 6),
        ([("agent", "c1001"), ("agent", "c1001")], "auto", 3),
        ([("A", "B")] * 3, "corpus", 2),
        ([("MEE068", "FEO065")] * 3, "recording", 6),
    ],
)
def test_speaker_scope(tmp_path, capsys, casts, scope, people):
    for number, (first, second) in enumerate(casts):
        write_call(tmp_path, f"call{number}", [(first, 0, 1, 2), (second, 1, 3, 4)], seconds=6)
    assert cuts(tmp_path, speaker_scope=scope)["speaker"].nunique() == people
    assert "Speaker scope is" in capsys.readouterr().err


def test_target_is_a_name_or_a_channel(tmp_path):
    corpus = write_call(tmp_path, "call", TWO_TURNS)
    assert [cuts(corpus, target=target)["speaker"].tolist() for target in ("Ann", 1, "0")] == [
        ["ann"],
        ["ann"],
        ["bob"],
    ]
    with pytest.raises(UserError, match=r"neither a speaker \(ann, bob\) nor a channel \(0, 1\)"):
        cuts(corpus, target="eve")


def test_limit_spreads_over_speakers(calls):
    sample = cuts(calls, limit=24)
    assert sample["speaker"].value_counts().tolist() == [2] * 12
    assert sample.equals(cuts(calls, limit=24))
    assert set(sample["cut"]) != set(cuts(calls).groupby("speaker").head(2)["cut"])


def test_late_times_are_trimmed_to_the_speech_and_true_ones_are_left_alone(calls, tmp_path, capsys):
    truth = cuts(calls)
    assert pipelines.cuts(calls).equals(truth)
    late = shutil.copytree(calls, tmp_path / "late")
    for rttm in late.glob("*.rttm"):
        rows = [line.split() for line in rttm.read_text().splitlines()]
        rttm.write_text("".join(" ".join([*r[:4], f"{float(r[4]) + 0.3:.3f}", *r[5:]]) + "\n" for r in rows))

    def errors(found):
        return [
            (found[found["speaker"] == row.speaker]["turn_end"] - row.turn_end).abs().min()
            for row in truth.itertuples()
        ]

    assert np.median(errors(cuts(late))) == approx(0.3, abs=0.01)
    assert np.median(errors(pipelines.cuts(late))) < 0.1
    assert "trimmed to that speech" in capsys.readouterr().err


@pytest.mark.parametrize("rate", [16_000, 8000])
def test_a_clip_is_one_turn_found_by_the_vad(calls, tmp_path, capsys, rate):
    _, _, channel, start, length, *_ = (calls / "call00.rttm").read_text().split()
    phrase = soundfile.read(calls / "call00.flac")[0][round(float(start) * RATE) :, int(channel) - 1][
        : round(float(length) * RATE)
    ]
    quiet = np.random.default_rng(0).normal(0, 1e-3, RATE)
    clips = {
        "whole": [quiet, phrase, quiet, quiet, quiet, phrase, quiet, quiet],
        "cut": [quiet, phrase[:-3000]],
        "none": [quiet],
    }
    for name, pieces in clips.items():
        soundfile.write(tmp_path / f"{name}.wav", np.concatenate(pieces)[:: RATE // rate], rate)
    (tmp_path / "clips.csv").write_text("audio,speaker\n" + "".join(f"{name}.wav,A\n" for name in clips))

    (cut,) = pipelines.cuts(tmp_path).itertuples()
    assert (cut.cut, cut.speaker) == ("whole", "A")
    assert cut.turn_end == approx(4 + 2 * float(length), abs=0.15)
    assert cut.end == approx(cut.turn_end + 1.3)
    assert cut.start < 1.15 or cut.turn_end - cut.start >= 5
    said = capsys.readouterr().err
    assert "1 turn that held no speech" in said
    assert "1 turn that ran into the end" in said


@pytest.mark.slow
def test_real_calls_and_meetings(real_data):
    found = pipelines.cuts(real_data / "calls")
    assert found["speaker"].nunique() == 12
    assert 120 < len(found) < 180
    meetings = pipelines.cuts(real_data / "meetings")
    assert 0 < len(meetings) < 20
    assert (meetings["end"] <= 30).all()
