import numpy as np
import pytest
import soundfile

from tests.support.corpora import RATE
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import UserError
from turnprobe.extract.corpus import unannotated


def matched(found, truth):
    """Return the share of `truth`'s turn ends with one in `found`, on the same channel, within 0.5 s."""
    pairs = truth.reset_index().merge(found, on=["recording", "channel"])
    return pairs[(pairs["turn_end_x"] - pairs["turn_end_y"]).abs() <= 0.5]["index"].nunique() / len(truth)


def without_annotation(source, folder, echo=0.0, delay=0.0, split=False):
    for path in source.glob("*.flac"):
        samples, rate = soundfile.read(path)
        samples += echo * np.roll(samples[:, ::-1], round(delay * rate), axis=0)
        sides = {f"_{side}": channel for side, channel in zip("AB", samples.T, strict=True)} if split else {"": samples}
        for side, channel in sides.items():
            soundfile.write(folder / f"{path.stem}{side}.wav", channel, rate, subtype="FLOAT")
    return pipelines.cuts(folder)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"echo": 0.1}, {"echo": 0.2, "delay": 0.15}, {"split": True}])
def test_turns_are_found_with_no_annotation(calls, tmp_path, options, monkeypatch):
    monkeypatch.setattr(unannotated, "_PIECE_SECONDS", 20.0)
    found, truth = without_annotation(calls, tmp_path, **options), pipelines.cuts(calls, snap="off")
    assert min(matched(found, truth), matched(truth, found)) >= 0.95
    assert found["speaker"].nunique() == 12


@pytest.mark.slow
@pytest.mark.parametrize(("echo", "least"), [(0, 0.95), (0.1, 0.9)])
def test_real_calls_with_their_annotation_removed(real_data, tmp_path, echo, least):
    found, truth = without_annotation(real_data / "calls", tmp_path, echo), pipelines.cuts(real_data / "calls")
    print(matched(found, truth), matched(truth, found))
    assert min(matched(found, truth), matched(truth, found)) >= least


def test_clips_in_a_folder_per_speaker_and_a_long_mono_recording(calls, tmp_path):
    speech = soundfile.read(calls / "call00.flac")[0][:, 0]
    end = round(pipelines.cuts(calls, snap="off")["end"][0] * RATE)
    names = ("ann/a_1", "ann/a_2", "bob/take/1", "dev/84/121/84-121-0000", "dev/84/500/84-500-0001")
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / f"{name}.flac", speech[number:end], RATE)
    (tmp_path / "dev/84/121/84-121.trans.txt").write_text("84-121-0000 GO HOME\n")
    cuts = pipelines.cuts(tmp_path)
    assert sorted(cuts["speaker"]) == ["84", "84", "ann", "ann", "bob"]
    assert where(cuts, cut="84-121-0000")["text"].item() == "GO HOME"
    for samples in (np.tile(speech, 2), np.tile(speech, (2, 2)).T):
        soundfile.write(tmp_path / "ann/meeting.wav", samples, RATE)
        with pytest.raises(UserError, match=r"meeting.wav .* no annotation. Add an annotation of who speaks when"):
            pipelines.cuts(tmp_path)


def test_a_folder_for_each_side_holds_calls_and_not_clips(calls, tmp_path):
    samples = soundfile.read(calls / "call00.flac", frames=30 * RATE)[0]
    for side, channel in zip(("agent", "caller"), samples.T, strict=True):
        (tmp_path / "sides" / side).mkdir(parents=True)
        soundfile.write(tmp_path / f"sides/{side}/call_7.flac", channel, RATE)
    soundfile.write(tmp_path / "stereo.flac", samples, RATE)
    cuts = pipelines.cuts(tmp_path / "sides")
    assert set(cuts["speaker"]) == {"call_7:agent", "call_7:caller"}
    assert cuts["turn_end"].equals(pipelines.cuts(tmp_path / "stereo.flac")["turn_end"])
