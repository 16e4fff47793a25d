from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.support.devices import DEVICES
from turnprobe.extract import UserError
from turnprobe.extract.frames import rng_for
from turnprobe.pipelines.run.saved_models import build_model
from turnprobe.recognizers import training
from turnprobe.recognizers.batches import Batch, bucketed, partners, resample
from turnprobe.recognizers.ctc import alphabet_of, frames_needed
from turnprobe.recognizers.layers import Bidirectional
from turnprobe.recognizers.training import CHECKPOINT, Recipe, Training

LENGTHS = np.arange(12) + 8
CUTS = [{"0": torch.randn(length, 6, generator=torch.Generator().manual_seed(int(length)))} for length in LENGTHS]
HEAD = {"alphabet": alphabet_of([]), "layers": ["0"], "dims": 6, "width": 8, "hidden": 8, "depth": 1}


class KilledError(Exception):
    pass


def train(folder, spoil=lambda count, batch: batch, scores=None, device="cpu", **recipe):
    model, loads = build_model("film", HEAD), iter(range(10**6))

    def load(rows):
        return spoil(next(loads), Batch.of([CUTS[row] for row in rows], ["abc"[: 1 + row % 3] for row in rows]))

    weights = []

    def validate():
        weights.append(model.output.bias.clone())
        return next(scores) if scores else model.loss(Batch.of(CUTS, ["ab"] * 12).to(torch.device(device))).item()

    def batches_of(epoch):
        return bucketed(np.arange(12), LENGTHS, 2, rng_for(epoch))

    recipe = replace(Recipe(epochs=3, batch=2, rate=0.01, accumulate=2, warmup=0.1), **recipe)
    history = Training(model, recipe, batches_of, load, validate, folder, 0, torch.device(device), "toy").run()
    return model, history, weights


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("killed_at", [3, 6, 15])
def test_a_training_resumes_in_mid_epoch_to_the_same_weights(killed_at, device, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", 0)
    whole, history, _ = train(tmp_path / "whole", device=device)

    def kill(count, batch):
        if count == killed_at:
            raise KilledError
        return batch

    with pytest.raises(KilledError):
        train(tmp_path / "cut", kill, device=device)
    loaded = []
    resumed, resumed_history, _ = train(
        tmp_path / "cut", lambda count, batch: loaded.append(count) or batch, device=device
    )
    assert len(loaded) < 18
    assert resumed_history == history
    assert history.losses[-1] < history.losses[0]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_nan_loss_is_explained_and_leaves_the_last_good_checkpoint(tmp_path):
    def poison(count, batch):
        return replace(batch, inputs={"0": batch.inputs["0"] * torch.nan}) if count == 9 else batch

    with pytest.raises(UserError, match=r"toy: the loss turned NaN in epoch 2, at step 2. The last good .* --rate"):
        train(tmp_path / "run", poison)
    assert all(values.isfinite().all() for values in load_file(tmp_path / "run" / CHECKPOINT).values())
    assert train(tmp_path / "run")[1] == train(tmp_path / "whole")[1]


def test_it_stops_early_and_keeps_the_best_epoch_but_waits_out_a_silent_start(tmp_path):
    scores = iter([100.0, 100, 100, 100, 50, 40, 45, 41, 10])
    model, history, weights = train(tmp_path, scores=scores, epochs=20, patience=2)
    assert (len(history.scores), history.best_epoch) == (8, 6)
    assert torch.equal(model.output.bias, weights[5])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_the_recurrent_layers_are_torchs_bidirectional_ones_on_packed_cuts(kind):
    ours, theirs = Bidirectional(kind, 6, 5, 2), kind(6, 5, 2, batch_first=True, bidirectional=True)
    for name, weight in theirs.named_parameters():
        part, _, place = name.rpartition("_l")
        weight.data = getattr((ours.back if "reverse" in name else ours.ahead)[int(place[0])], f"{part}_l0").data
    batch = Batch.of(CUTS)
    packed = pack_padded_sequence(batch.inputs["0"], batch.lengths, batch_first=True, enforce_sorted=False)
    expected = pad_packed_sequence(theirs(packed)[0], batch_first=True, total_length=32)[0]
    torch.testing.assert_close(ours(batch.inputs["0"], batch.lengths)[batch.real()], expected[batch.real()])


def test_batches_hold_every_cut_once_with_others_of_like_length():
    lengths = np.random.default_rng(0).integers(50, 800, 500)
    batches = bucketed(np.arange(500), lengths, 8, rng_for(0))
    assert sorted(row for batch in batches for row in batch) == list(range(500))
    assert sum(lengths[batch].max() * len(batch) for batch in batches) < 1.15 * lengths.sum()


def test_small_helpers_match_their_definitions():
    assert partners(np.array([2, 3, 5, 7])) == {2: 5, 3: 7, 5: 2, 7: 3}
    assert resample(torch.tensor([[0.0], [4.0]]), 4).ravel().tolist() == [0, 1, 3, 4]
    assert frames_needed("hello all") == 11
    path = torch.tensor([alphabet_of([]).index(symbol) for symbol in (" ", "a", "a", "", "a", " ", "", " ", "b")])
    assert build_model("film", HEAD).spell(path).text == "aa b"
