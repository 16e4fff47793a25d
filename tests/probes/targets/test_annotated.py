import numpy as np
import pandas as pd
import pytest

from turnprobe.extract import UserError
from turnprobe.extract.frames import rng_for
from turnprobe.probes.controls import OTHER_SPEAKER, SAME_SPEAKER, same_speaker_rows
from turnprobe.probes.design import PROTOCOLS, Design
from turnprobe.probes.layout import Frames
from turnprobe.probes.targets.annotated import by_cut, by_frame

CUTS = pd.DataFrame({"cut": range(120), "speaker": np.arange(120) // 6, "start": 1.0, "turn_end": 1.3, "frames": 10})
FRAMES = Frames.of(CUTS)


def of_cuts(texts, kind="auto"):
    return by_cut(FRAMES, CUTS, pd.Series(np.resize(texts, 120)).astype(str), kind, "mood", [])


@pytest.mark.parametrize(
    ("texts", "kind", "classes"),
    [
        (["yes", "no", "No", "no", " YES", "yes"], "auto", ("no", "yes")),
        (["calm", "calm", "angry"], "auto", ("calm", "angry")),
        (["2", "10", "1", "1.0"], "auto", ("1", "2", "10")),
        (["e", "E", "na"], "auto", ("E", "e", "na")),
        (["1", "2", "3"], "numbers", ()),
        (["0,5", "1,25", "−3"], "auto", ()),
        (range(11), "auto", ()),
        (["0.5", "1.5", "2.5"], "classes", ("0.5", "1.5", "2.5")),
    ],
)
def test_the_kind_of_label_is_decided_and_can_be_overruled(texts, kind, classes):
    target = of_cuts(texts, kind)
    assert target.meaning.classes == classes
    assert target.meaning.notes[0].startswith(f"The labels are taken as {'classes' if classes else 'numbers'}, as")


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([*range(30), "n.d."], "not numbers: n.d."),
        (["1,250", "2,500", "3,750"], "thousands or decimals"),
        (["calm"], "under two classes"),
        (["", "NA"], "empty for every cut"),
    ],
)
def test_labels_that_cannot_be_probed_are_refused(texts, message):
    with pytest.raises(UserError, match=message):
        of_cuts(texts)


def test_rare_classes_and_empty_cells_are_counted_and_named_and_a_tail_is_not_pooled():
    target = of_cuts(["odd"] * 12 + ["", "N/A"] + ["a", "b"] * 53)  # Only two speakers are odd.
    assert target.frames.cut.tolist() == list(range(14, 120))
    assert "too rare: 1, namely odd (12)" in target.meaning.notes[1]
    assert target.meaning.notes[2] == "Cuts left out for having no label: 2, namely 12, 13."
    assert set(target.pooled) == {8}


def test_a_label_that_is_the_speakers_own_gets_another_speaker_and_reaches_every_quarter():
    own = of_cuts(CUTS["speaker"] % 5)
    assert (own.control, of_cuts(["a", "b"]).control) == (OTHER_SPEAKER, SAME_SPEAKER)
    for seed in range(5):
        design = Design(own, PROTOCOLS["strict"], seed)
        assert all(len(set(own.labels[design.rows_of(split.report)])) == 5 for split in design.splits)
        assert pd.Series(FRAMES.cut_speakers[design.shifts[0]]).groupby(CUTS["speaker"]).nunique().max() == 1


def test_the_shuffle_keeps_the_speaker_and_loses_the_label_even_with_one_cut_of_each_class():
    frames, labels = Frames(np.ones(4000, int), np.arange(4000) % 2000), np.arange(4000) // 2000
    order = same_speaker_rows(frames, rng_for(0))
    assert (frames.speaker[order] == frames.speaker).all()
    assert abs(np.corrcoef(labels, labels[order])[0, 1]) < 0.06


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["0", "1", "0"], ["-00-1-0---", "-00-1-0---"]), (["laugh"] * 3, ["0110111000", "-" * 10])],
)
def test_a_frame_takes_the_label_at_its_centre_and_one_label_stands_against_the_rest(labels, expected):
    times = {"start": [1.05, 1.16, 1.2], "end": [1.13, 1.24, 1.28], "label": labels}
    numbers = np.arange(119 if "laugh" in labels else 120)
    spans = pd.concat(pd.DataFrame(times).assign(number=number) for number in numbers)
    found = by_frame(FRAMES, CUTS, spans, numbers, "auto", "tier", []).labels.reshape(120, 10)
    assert ["".join("01-"[label] for label in cut) for cut in found[[0, -1]]] == expected
