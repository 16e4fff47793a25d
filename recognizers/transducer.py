"""An Emformer RNN-T that writes tags among the words, with batched and streaming greedy decoding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from turnprobe.recognizers.batches import Batch, Inputs
from turnprobe.recognizers.ctc import Hypothesis, ctc_loss
from turnprobe.recognizers.emformer import Emformer, EmformerSize, State
from turnprobe.recognizers.layers import Standardiser, working_type
from turnprobe.recognizers.pieces import ANY_SOUND, Pieces
from turnprobe.recognizers.training import Recipe
from turnprobe.recognizers.transducer_loss import BLANK, transducer_loss

FRAMES, FRAME_LABELS = "frames", "frame labels"  # the inputs
UNKNOWN = 0  # the label of a frame that takes no part in the frame loss

_ENCODER_RATE = 25
_CONTEXT = 2  # the pieces that the predictor sees
_MOST_PIECES_A_FRAME = 6
_CTC_WEIGHT, _FRAME_WEIGHT, _HASTE = 0.5, 1.0, 0.02


@dataclass(frozen=True)
class TransducerPreset:
    size: EmformerSize
    joint_dims: int
    pieces: int
    recipe: Recipe  # for both stages together
    voices: int


PRESETS = {
    "paper": TransducerPreset(
        EmformerSize(dims=1024, heads=16, hidden=4096, layers=16, block=8, right=2, left=32, memory=4),
        joint_dims=512,
        pieces=1000,
        recipe=Recipe(epochs=40, batch=16, accumulate=2, rate=3e-4, betas=(0.9, 0.98), warmup=0.1),
        voices=10,
    ),
    "small": TransducerPreset(
        EmformerSize(dims=144, heads=4, hidden=384, layers=2, block=16, right=4, left=16, memory=2),
        joint_dims=96,
        pieces=48,
        recipe=Recipe(epochs=8, batch=8, rate=3e-3, betas=(0.9, 0.98), warmup=0.1, least_steps=1700),
        voices=2,
    ),
}


class Transducer(nn.Module):
    def __init__(
        self,
        pieces: str | Pieces,
        tags: Sequence[str],
        dims: int,
        frame_rate: float,
        size: Mapping[str, Any],
        joint_dims: int,
        frame_classes: int,
    ) -> None:
        super().__init__()
        self.pieces = pieces if isinstance(pieces, Pieces) else Pieces(pieces, tags)
        self.size = EmformerSize(**size)
        self.stacked = max(round(frame_rate / _ENCODER_RATE), 1)
        self.frame_seconds = self.stacked / frame_rate
        self.standardise = Standardiser(dims, by_column=True)
        self.entry = nn.Linear(self.stacked * dims, self.size.dims)
        self.entry_dropout = nn.Dropout(self.size.dropout)
        self.emformer = Emformer(self.size)
        self.to_joint = nn.Linear(self.size.dims, joint_dims)
        # A predictor that sees only two pieces cannot learn a small corpus's sentences by heart.
        self.embedding = nn.Embedding(self.pieces.size, joint_dims)
        self.predictor = nn.Linear(_CONTEXT * joint_dims, joint_dims)
        self.output = nn.Linear(joint_dims, self.pieces.size)
        # It only trains: with it the encoder finds the alignment in a fraction of the epochs.
        self.ctc_output = nn.Linear(self.size.dims, self.pieces.size)
        self.frame_output = nn.Linear(self.size.dims, frame_classes)

    def calibrate(self, cuts: Sequence[Inputs]) -> None:
        self.standardise.fit(cut[FRAMES] for cut in cuts)

    @torch.no_grad()
    def split_any_sound(self) -> None:
        """Begin stage 2: each tag becomes a copy of `<NV>`, as it is read and as it is written."""
        tags = [number for tag, number in self.pieces.number_of.items() if tag != ANY_SOUND]
        for rows in (self.embedding.weight, *self.output.parameters(), *self.ctc_output.parameters()):
            rows[tags] = rows[self.pieces.number_of[ANY_SOUND]].clone()

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        frames, lengths = self.front_end(batch.inputs[FRAMES], batch.real())
        return self.emformer(frames, lengths), lengths

    def front_end(self, frames: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Stack (cuts, frames, dims) to about 25 Hz, and return them with each cut's new length."""
        frames = working_type(self.standardise(frames)) * real[..., None]
        frames = functional.pad(frames, (0, 0, 0, -frames.shape[1] % self.stacked))
        stacked = frames.reshape(len(frames), -1, self.entry.in_features)
        return self.entry_dropout(self.entry(stacked)), -(-real.sum(dim=1).cpu() // self.stacked)

    def predict(self, contexts: Tensor) -> Tensor:
        return self.predictor(self.embedding(contexts).flatten(-2))

    def join(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        return self.output((encoded + predicted).relu_())

    def loss(self, batch: Batch) -> Tensor:
        (encoded, lengths), targets = self.encode(batch), [self.pieces.encode(text) for text in batch.texts]
        most = max(map(len, targets))
        written = torch.tensor([[BLANK] * _CONTEXT + target + [BLANK] * (most - len(target)) for target in targets])
        predicted = self.predict(written.unfold(1, _CONTEXT, 1).to(encoded.device))
        losses = transducer_loss(self.join, self.to_joint(encoded), lengths, predicted, targets, _HASTE)
        loss = losses.sum() / max(sum(map(len, targets)), len(targets))
        loss = loss + _CTC_WEIGHT * ctc_loss(self.ctc_output(encoded), lengths, targets, BLANK, lenient=True)
        if FRAME_LABELS in batch.inputs:
            labels = batch.inputs[FRAME_LABELS][:, :: self.stacked, 0].flatten()
            logits = self.frame_output(encoded).flatten(0, 1).float()
            total = functional.cross_entropy(logits, labels, ignore_index=UNKNOWN, reduction="sum")
            loss = loss + _FRAME_WEIGHT * total / (labels != UNKNOWN).sum().clamp(min=1)
        return loss

    def decode(self, batch: Batch) -> list[Hypothesis]:
        search = Search(self, len(batch.lengths))
        search.extend(*self.encode(batch))
        return search.hypotheses()

    def decode_streaming(self, batch: Batch) -> list[Hypothesis]:
        """Give each cut to a `Stream` a block at a time."""
        found = []
        for frames, length in zip(batch.inputs[FRAMES], batch.lengths, strict=True):
            stream = Stream(self)
            for arrived in frames[:length].split(self.size.block * self.stacked):
                stream.push(arrived)
            found.append(stream.push(frames[:0], last=True))
        return found


class Search:
    """Greedy decoding that can go on as frames arrive. Each step finds every cut's next piece, wherever it lies."""

    def __init__(self, model: Transducer, cuts: int) -> None:
        self._model, self._frames_seen = model, 0
        self._contexts = torch.full((cuts, _CONTEXT), BLANK, device=model.output.weight.device)
        self._written: list[list[tuple[int, int]]] = [[] for _ in range(cuts)]

    def extend(self, encoded: Tensor, lengths: Tensor) -> None:
        model, device = self._model, encoded.device
        projected, frames = model.to_joint(encoded), torch.arange(encoded.shape[1], device=device)
        real = frames < lengths.to(device)[:, None]
        active = torch.arange(len(encoded), device=device)
        at, repeats = torch.zeros_like(active), torch.zeros_like(active)
        while len(active):
            first = int(at.min())
            best = model.join(projected[active, first:], model.predict(self._contexts[active])[:, None]).argmax(dim=-1)
            writes = (best != BLANK) & real[active, first:] & (frames[first:] >= at[:, None])
            if not (goes_on := writes.any(dim=1)).any():
                break
            place = writes[goes_on].byte().argmax(dim=1)
            active, pieces = active[goes_on], best[goes_on].gather(1, place[:, None])
            repeats = torch.where(first + place == at[goes_on], repeats[goes_on] + 1, 1)
            is_full = repeats == _MOST_PIECES_A_FRAME
            at, repeats = first + place + is_full, repeats * ~is_full
            self._contexts[active] = torch.cat([self._contexts[active, 1:], pieces], dim=1)
            for cut, piece, frame in zip(active.tolist(), pieces[:, 0].tolist(), (first + place).tolist(), strict=True):
                self._written[cut].append((piece, self._frames_seen + frame))
        self._frames_seen += encoded.shape[1]

    def hypotheses(self) -> list[Hypothesis]:
        pieces, seconds = self._model.pieces, self._model.frame_seconds
        return [
            Hypothesis(
                pieces.decode([piece for piece, _ in emitted]),
                tuple(
                    (pieces.tag_of[piece], (frame + 0.5) * seconds)
                    for piece, frame in emitted
                    if piece in pieces.tag_of
                ),
            )
            for emitted in self._written
        ]


class Stream:
    """Decodes one utterance as its frames arrive. It holds a block, its right context and the Emformer's state."""

    def __init__(self, model: Transducer) -> None:
        self._model, self._state, self._search = model, State(), Search(model, 1)
        self._waiting = model.standardise.mean.new_zeros(0, len(model.standardise.mean))

    @torch.inference_mode()
    def push(self, frames: Tensor, last: bool = False) -> Hypothesis:
        """Take any number of (frames, dims), and return all that has been written so far."""
        model = self._model
        step, span = (model.stacked * blocks for blocks in (model.size.block, model.size.block + model.size.right))
        self._waiting = torch.cat([self._waiting, frames.to(self._waiting)])
        while len(self._waiting) >= (1 if last else span):
            heard = self._waiting[None, :span]
            stacked, lengths = model.front_end(heard, torch.ones_like(heard[..., 0], dtype=torch.bool))
            encoded, self._state = model.emformer.advance(stacked, lengths, 1, self._state)
            self._search.extend(encoded, lengths)
            self._waiting = self._waiting[step:]
        return self._search.hypotheses()[0]
