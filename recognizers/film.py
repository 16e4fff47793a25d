"""Moon and Brenner's recogniser: a gated FiLM module on each frozen layer, a weighted sum, and a BiLSTM with CTC."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from turnprobe.recognizers.batches import Batch, Inputs
from turnprobe.recognizers.ctc import CtcRecognizer
from turnprobe.recognizers.layers import Bidirectional, Standardiser, working_type
from turnprobe.recognizers.training import Recipe

SIDE = "side input"


@dataclass(frozen=True)
class FilmPreset:
    recipe: Recipe
    width: int
    hidden: int
    depth: int


PRESETS = {
    "paper": FilmPreset(Recipe(epochs=100, batch=8, accumulate=4, rate=1e-4, betas=(0.9, 0.98)), 512, 512, 2),
    "small": FilmPreset(
        Recipe(epochs=6, batch=4, rate=3e-3, betas=(0.9, 0.98), warmup=0.1, least_steps=1000), 256, 128, 1
    ),
}


class FilmModule(nn.Module):
    def __init__(self, dims: int, side_dims: int) -> None:
        super().__init__()
        self.side_norm = nn.LayerNorm(side_dims)
        self.gamma_and_beta = nn.Linear(side_dims, 2 * dims)
        self.norm = nn.LayerNorm(dims)
        self.gate = nn.Linear(dims + side_dims, 1)
        self.scale = nn.Parameter(torch.zeros(()))

    def forward(self, h: Tensor, p: Tensor) -> Tensor:
        """`h` is (cuts, frames, dims), and `p` (cuts, frames, side dims) or anything that broadcasts to it."""
        normed, dims = self.side_norm(p), h.shape[-1]
        # The halves are applied apart: joining or splitting arrays as large as `h` costs more than the products.
        gamma, beta = (
            functional.linear(normed, weight, bias)
            for weight, bias in zip(self.gamma_and_beta.weight.chunk(2), self.gamma_and_beta.bias.chunk(2), strict=True)
        )
        c = self.norm(torch.addcmul(h + beta, gamma, h))
        on_h, on_p = self.gate.weight[:, :dims], self.gate.weight[:, dims:]
        g = (functional.linear(h, on_h) + functional.linear(p, on_p, self.gate.bias)).sigmoid()
        return torch.addcmul(h, self.scale.tanh() * g, c - h)


class FilmRecognizer(CtcRecognizer):
    """`modulated` names the layers that have a module. Unless it `listens`, their side input is all zeros."""

    def __init__(
        self,
        alphabet: Sequence[str],
        layers: Sequence[str],
        dims: int,
        width: int,
        hidden: int,
        depth: int,
        modulated: Sequence[str] = (),
        side_dims: int = 1,
        listens: bool = False,
    ) -> None:
        super().__init__(alphabet)
        self.layers, self.modulated, self.listens = list(layers), list(modulated), listens
        self.layer_weights = nn.Parameter(torch.zeros(len(layers)))
        self.projection = nn.Linear(dims, width)
        self.recurrent = Bidirectional(nn.LSTM, width, hidden, depth, dropout=0.1)
        self.output = nn.Linear(2 * hidden, len(alphabet))
        # These come last, so that one seed gives every condition the same head.
        self.films = nn.ModuleList(FilmModule(dims, side_dims) for _ in modulated)
        self.side = Standardiser(side_dims, by_column=True)

    def calibrate(self, cuts: Sequence[Inputs]) -> None:
        if self.listens:
            self.side.fit(cut[SIDE] for cut in cuts)

    def forward(self, batch: Batch) -> Tensor:
        weights = self.layer_weights.softmax(dim=0)
        mixed: Tensor | None = None
        for weight, (_, out) in zip(weights, self._states(batch), strict=True):
            mixed = weight * out if mixed is None else torch.addcmul(mixed, weight, out)
        assert mixed is not None
        # Layers differ in scale from model to model, by far more than one learning rate can serve.
        mixed = functional.layer_norm(mixed, mixed.shape[-1:])
        return self.output(self.recurrent(self.projection(mixed), batch.lengths))

    def residual_sums(self, batch: Batch) -> Tensor:
        """Return the sum of ‖out − h‖ / ‖h‖ over real frames, for each modulated layer."""
        real = batch.real()
        states = (
            frames for layer, frames in zip(self.layers, self._states(batch), strict=True) if layer in self.modulated
        )
        return torch.stack(
            [((out - h).norm(dim=-1) / h.norm(dim=-1))[real].nan_to_num(0, 0).sum() for h, out in states]
        )

    def _states(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each layer before and after its module."""
        p = self.side(batch.inputs[SIDE]) if self.listens else torch.zeros_like(self.side.mean)
        films = dict(zip(self.modulated, self.films, strict=True))
        for layer in self.layers:
            h = working_type(batch.inputs[layer])
            yield h, films[layer](h, p) if layer in films else h
