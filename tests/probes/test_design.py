"""Labels, splits and controls, and that nothing fitted ever sees a reported speaker."""

import tracemalloc
from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.support.simulation import simulate
from turnprobe.extract import UserError
from turnprobe.extract.frames import rng_for
from turnprobe.probes import Residualiser
from turnprobe.probes.comparison import (
    Comparison,
    FittedDetectors,
    compare,
    make_detector,
    reported_answers,
    scan_logits,
    thresholds,
)
from turnprobe.probes.controls import shifted_rows
from turnprobe.probes.design import PROTOCOLS, Design
from turnprobe.probes.inputs import Inputs
from turnprobe.probes.layout import Frames
from turnprobe.probes.reconstruction import reconstruct, windowed
from turnprobe.probes.targets.turn_ends import collar_labels

STRICT = PROTOCOLS["strict"]


def drawn(collar):
    labels = collar_labels(Frames(np.array([45]), np.array([0])), np.array([30]), collar)
    return "".join("-+."[label] for label in labels)


def test_collar_labels():
    assert drawn("10") == "-" * 15 + "." * 5 + "+" * 21 + "." * 4
    assert drawn("5") == "-" * 20 + "." * 5 + "+" * 11 + "." * 9
    assert drawn("after") == "-" * 30 + "+" * 15


@pytest.mark.parametrize(
    ("speakers", "protocol", "splits"), [(10, "strict", 4), (61, "strict", 4), (61, "paper", 1), (400, "strict", 4)]
)
def test_splits_go_by_speaker_in_halves_and_quarters(speakers, protocol, splits):
    frames = simulate(speakers, rng_for(0)).frames
    design = Design(frames.target, PROTOCOLS[protocol], seed=0)
    assert len(design.splits) == splits
    for split in design.splits:
        assert (split.fit.astype(int) + split.select + split.report == 1).all()
        shares = [role[frames.speaker].mean() for role in (split.fit, split.select, split.report)]
        assert shares == approx([0.5, 0.25, 0.25], abs=0.03 if speakers > 10 else 0.12)
        rows = design.balanced_rows(split.fit, "10")
        assert (design.labels("10")[rows].mean(), split.fit[frames.speaker[rows]].all()) == (0.5, True)
        assert len(set(rows)) == len(rows) <= 30_000
    assert sum(split.report.astype(int) for split in design.splits).max() == 1
    assert (Design(frames.target, PROTOCOLS[protocol], seed=1).splits[0].report != design.splits[0].report).any()


def test_too_few_usable_speakers_or_cuts_are_refused():
    with pytest.raises(UserError, match="too small: it has 45 cuts by 9"):
        Design(simulate(9, rng_for(0)).frames.target, STRICT, 0)
    frames = simulate(8, rng_for(0), cuts_each=10).frames
    only_short_turns = replace(frames, turn_ends=np.where(frames.cut_speakers == 0, 12, frames.turn_ends))
    with pytest.raises(UserError, match="70 cuts by 7 usable speakers"):
        Design(only_short_turns.target, STRICT, 0)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=10), st.integers(0, 99))
def test_a_shift_rolls_every_cut_within_itself_and_never_by_zero(lengths, seed):
    order = shifted_rows(np.array(lengths), rng_for(seed))
    edges = np.cumsum(lengths)[:-1]
    for rolled, rows in zip(np.split(order, edges), np.split(np.arange(len(order)), edges), strict=True):
        assert any((rolled == np.roll(rows, offset)).all() for offset in range(1, max(len(rows), 2)))


def test_the_residual_loses_what_moves_with_the_input_and_keeps_a_cut_cue():
    rng = np.random.default_rng(0)
    cuts = np.repeat(np.arange(200), 50)
    cue, moving = rng.normal(size=200)[cuts], rng.normal(size=len(cuts))
    held, added = (cue + moving)[:, None], np.column_stack([2 * (cue + moving), cue])
    left = added - Residualiser().fit(held, added, cuts).predict(held)
    assert left[:, 0].std() < 0.01
    np.testing.assert_allclose(left[:, 1], cue - cue.mean(), atol=1e-9)


def test_a_window_never_crosses_a_cuts_start():
    frames = Frames(np.array([4, 4]), np.array([0, 1]))
    assert windowed(np.arange(8)[:, None], frames, np.array([3, 4, 5]), 3).tolist() == [[3, 2, 1], [4, 4, 4], [5, 4, 4]]


def test_families_scored_together_are_as_each_by_itself_and_catch_nine_positives_in_ten():
    corpus = simulate(16, rng_for(0), cuts_each=20)
    design = Design(corpus.frames.target, STRICT, seed=0)
    inputs = Inputs(design, design.splits[0], [corpus.layer], corpus.added("linear+noise", rng_for(1)), clock=True)
    settings = [("logistic", "5"), ("mlp", "10"), ("logistic", "after")]
    families = [FittedDetectors(inputs, make_detector(name, design), collar) for name, collar in settings]
    select, report = design.rows_of(inputs.split.select), design.rows_of(inputs.split.report)
    for (name, collar), family, answers, threshold in zip(
        settings, families, reported_answers(families), thresholds(families), strict=True
    ):
        together, by_itself = family.named(answers)[0], compare(inputs, make_detector(name, design), collar)
        same = Comparison.combine([together, by_itself], lambda pair: all(map(np.array_equal, *map(astuple, pair))))
        assert same == Comparison(True, True, [True] * 5, True)
        np.testing.assert_allclose([one.logits for one in answers], family.logits(report), atol=1e-5)
        caught = family.logits(select[family.labels[select] == 1]) >= threshold
        assert caught.mean(axis=1) == approx(0.9, abs=0.003)


class OnDisk:
    def __init__(self, values):
        self.values, self.shape = values, values.shape

    def __len__(self):
        return len(self.values)

    def __getitem__(self, rows):
        return self.values[rows]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_added_stream_on_disk_gives_the_same_inputs_and_is_never_held_whole(protocol):
    corpus = simulate(60, rng_for(0), cuts_each=100)
    added, rows = rng_for(1).standard_normal((len(corpus.layer), 120), np.float32), np.arange(50, 30_000, 77)
    design = Design(corpus.frames.target, PROTOCOLS[protocol], seed=0)
    in_memory = Inputs(design, design.splits[0], [corpus.layer], added, clock=True)
    expected = [*in_memory.added_and_shifted(rows), in_memory.cut_means(rows)]
    cut = corpus.frames.cut
    np.testing.assert_allclose(expected[-1][-1], in_memory.added[cut == cut[rows[-1]]].mean(axis=0), atol=1e-6)

    tracemalloc.start()
    on_disk = Inputs(design, design.splits[0], [corpus.layer], OnDisk(added), clock=True)
    found = [*on_disk.added_and_shifted(rows), on_disk.cut_means(rows)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert peak < added.nbytes * 0.7


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_reported_speaker_reaches_anything_fitted(protocol):
    corpus = simulate(16, rng_for(0))
    frames, added, rng = corpus.frames, corpus.added("linear+noise+speaker", rng_for(1)), rng_for(2)
    design = Design(frames.target, PROTOCOLS[protocol], seed=0)

    def fitted(design, split, layer, added):
        """Each fitted thing shows in what it makes of the select speakers, whose data never change."""
        inputs = Inputs(design, split, [layer], added, design.protocol.gives_clock)
        rows = design.rows_of(split.select)
        families = [FittedDetectors(inputs, make_detector(name, design), "10") for name in ("logistic", "mlp")]
        found = [
            inputs.added[rows],
            *(part for f in families for part in (f.logits(rows), f.platt)),
            *thresholds(families),
        ]
        on_select = replace(split, report=split.select)
        inputs.split, design.splits = on_select, [on_select]
        (scanned,) = scan_logits(inputs, "logistic", "10", [np.array([0]), np.array([1])])
        found += [np.vstack([logits.alone, logits.joint, *logits.shifted]) for logits in scanned]
        return found + list(reconstruct(layer, added.__getitem__, design, 5).predictions.values())

    for number, split in enumerate(design.splits[::3]):
        reported = split.report[frames.speaker][:, None]
        layer, other_added = (
            np.where(reported, rng.normal(9, 50, a.shape), a).astype(np.float32) for a in (corpus.layer, added)
        )
        ends = np.where(split.report[frames.cut_speakers], rng.integers(17, frames.cut_lengths), frames.turn_ends)
        scrambled = Design(replace(frames, turn_ends=ends).target, PROTOCOLS[protocol], seed=0)
        assert (scrambled.labels("10") != design.labels("10")).any()
        assert (scrambled.splits[3 * number].report == split.report).all()
        honest = fitted(Design(frames.target, PROTOCOLS[protocol], seed=0), split, corpus.layer, added)
        for before, after in zip(honest, fitted(scrambled, split, layer, other_added), strict=True):
            np.testing.assert_array_equal(before, after)
