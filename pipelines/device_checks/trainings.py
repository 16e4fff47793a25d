"""A few steps of each recogniser in the real training loop on the device, against a plain float32 loop on the CPU."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

from turnprobe.extract.cache.layout import FBANK_BINS, PROSODY_TARGETS
from turnprobe.pipelines.device_checks.outcome import Outcome, timed
from turnprobe.pipelines.device_checks.random_models import random_model
from turnprobe.recognizers import film, fusion, prosody_encoder, transducer, tuning
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.ctc import alphabet_of
from turnprobe.recognizers.emformer import EmformerSize
from turnprobe.recognizers.pieces import Pieces
from turnprobe.recognizers.training import Recipe, Training, training_type

_WIDTH = 32
_TEXTS, _FRAMES = ("a bad cab", "dab a", "cad"), (60, 37, 22)
_ALPHABET = alphabet_of(_TEXTS)
_RECIPE, _STEPS_AN_EPOCH = Recipe(epochs=3, batch=len(_TEXTS), rate=2e-3), 3
_LEAST_AGREEMENT = 0.95

Built = tuple[Any, dict[str, int]]  # a model, and the width of each of its inputs


class _Letters(Pieces):
    """A vocabulary that needs no SentencePiece."""

    def __init__(self) -> None:
        self.size = len(_ALPHABET)

    def encode(self, text: str) -> list[int]:
        return list(map(_ALPHABET.index, text))


def _prosody_encoder(folder: Path) -> Built:
    return prosody_encoder.ProsodyEncoder(), {prosody_encoder.LESSON: FBANK_BINS + len(PROSODY_TARGETS)}


def _film(folder: Path) -> Built:
    model = film.FilmRecognizer(_ALPHABET, ["0", "1"], _WIDTH, _WIDTH, _WIDTH, 2, ["1"], side_dims=8, listens=True)
    return model, {"0": _WIDTH, "1": _WIDTH, film.SIDE: 8}


def _fusion(kind: str, folder: Path) -> Built:
    model = fusion.FusionRecognizer(_ALPHABET, [_WIDTH, _WIDTH], kind, subtracts=True)
    return model, dict.fromkeys((fusion.REFERENCE, fusion.TUNED, fusion.PRETRAINED), _WIDTH)


def _tuned(design: str, folder: Path) -> Built:
    for part in random_model(design, _WIDTH):
        part.save_pretrained(folder)
    return tuning.TunedEncoder(str(folder), _TEXTS, top=1), {tuning.BELOW: _WIDTH}


def _transducer(folder: Path) -> Built:
    size = EmformerSize(_WIDTH, heads=2, hidden=2 * _WIDTH, layers=2, block=8, right=2, left=8, memory=2, dropout=0)
    return transducer.Transducer(_Letters(), [], _WIDTH, 50, asdict(size), _WIDTH, 3), {transducer.FRAMES: _WIDTH}


RECOGNISERS: dict[str, Callable[[Path], Built]] = {
    "prosody encoder": _prosody_encoder,
    "film": _film,
    **{f"delta {kind.removeprefix('cross_')}": partial(_fusion, kind) for kind in fusion.FUSIONS},
    **{f"finetune {design}": partial(_tuned, design) for design in ("wav2vec2", "whisper")},
    "nonverbal": _transducer,
}


def check_training(name: str, device: torch.device) -> Iterator[Outcome]:
    """Agreement is 1 less the largest gap between the two losses, as a share of how far the plain loop's fell."""
    with TemporaryDirectory() as folder:
        torch.manual_seed(0)
        model, widths = RECOGNISERS[name](Path(folder))
        _remove_dropout(model)
        cuts = [{key: torch.rand(frames, width) for key, width in widths.items()} for frames in _FRAMES]
        expected = _plain_loop(copy.deepcopy(model), Batch.of(cuts, _TEXTS), torch.device("cpu"))

        def train(within: str) -> list[float]:
            (checkpoints := Path(folder) / within).mkdir()
            batches = [list(range(len(cuts)))] * _STEPS_AN_EPOCH
            load = partial(Batch.of, cuts, _TEXTS, pinned=device.type == "cuda")
            training = Training(
                copy.deepcopy(model), _RECIPE, lambda _: batches, lambda _: load(), float, checkpoints, 0, device
            )
            return training.run().losses

        found = train("checked")
        _, seconds = timed(partial(train, "timed"))
        _, plain_seconds = timed(partial(_plain_loop, model, Batch.of(cuts, _TEXTS), device))
    agreement = float(1 - np.abs(np.subtract(found, expected)).max() / abs(expected[0] - expected[-1]))
    precision = str(training_type(device) or torch.float32).removeprefix("torch.")
    yield Outcome(name, precision, agreement >= _LEAST_AGREEMENT, agreement, seconds, plain_seconds)


def _remove_dropout(model: nn.Module) -> None:
    """Each kind of device draws other random numbers."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        for name in ("dropout", "activation_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)


def _plain_loop(model: Any, batch: Batch, device: torch.device) -> list[float]:
    """Return each epoch's mean loss."""
    weights = [weight for weight in model.to(device).train().parameters() if weight.requires_grad]
    optimiser, losses = torch.optim.AdamW(weights, _RECIPE.rate, _RECIPE.betas, weight_decay=_RECIPE.decay), []
    for _ in range(_RECIPE.epochs * _STEPS_AN_EPOCH):
        optimiser.zero_grad()
        (loss := model.loss(batch.to(device))).backward()
        nn.utils.clip_grad_norm_(weights, _RECIPE.clip)
        optimiser.step()
        losses.append(loss.item())
    return np.reshape(losses, (_RECIPE.epochs, -1)).mean(axis=1).tolist()
