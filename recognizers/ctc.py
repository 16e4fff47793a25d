"""Character CTC: its alphabet, its loss and greedy decoding."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from turnprobe.recognizers.batches import Batch

_LETTERS = " 'abcdefghijklmnopqrstuvwxyz"
_FIRST_BLANK_ODDS = 1.5
_OUTPUTS_IN = 8  # Half-precision matrix units want a multiple of this.


@dataclass(frozen=True)
class Hypothesis:
    text: str
    tag_times: tuple[tuple[str, float], ...] = ()  # each tag, and the second at which it was written


def alphabet_of(texts: Iterable[str]) -> list[str]:
    """Return the symbols of a new head. The first is the blank, and any other empty one is never a target."""
    symbols = ["", *sorted({*_LETTERS, *(character for text in texts for character in text)})]
    return symbols + [""] * (-len(symbols) % _OUTPUTS_IN)


def frames_needed(text: str) -> int:
    """A doubled letter needs a blank between its two."""
    return len(text) + sum(first == second for first, second in pairwise(text))


def linear_head(dims: int, symbols: int) -> nn.Linear:
    """Return a head that starts out writing mostly blanks, whatever it reads.

    From random weights, a lone linear layer often gives the silence between letters to some letter, and stays there.
    """
    head = nn.Linear(dims, symbols)
    head.weight.data.zero_()
    head.bias.data.zero_()[0] = math.log(_FIRST_BLANK_ODDS * (symbols - 1))
    return head


class CtcRecognizer(nn.Module):
    """Its children give `forward`: logits of (cuts, frames, symbols) for a batch."""

    def __init__(self, alphabet: Sequence[str], blank: int = 0) -> None:
        super().__init__()
        self.alphabet, self.blank = list(alphabet), blank
        self._numbers = {symbol: number for number, symbol in enumerate(alphabet)}

    def loss(self, batch: Batch) -> Tensor:
        targets = [[self._numbers[character] for character in text] for text in batch.texts]
        return ctc_loss(self(batch), batch.lengths, targets, self.blank)

    def decode(self, batch: Batch) -> list[Hypothesis]:
        paths = self(batch).argmax(dim=-1).cpu()
        return [self.spell(path[:length]) for path, length in zip(paths, batch.lengths, strict=True)]

    def spell(self, path: Tensor) -> Hypothesis:
        return Hypothesis(
            " ".join("".join(self.alphabet[symbol] for symbol in path.unique_consecutive().tolist()).split())
        )


def ctc_loss(
    logits: Tensor, lengths: Tensor, targets: list[list[int]], blank: int = 0, lenient: bool = False
) -> Tensor:
    """Return the loss for each symbol of the batch. If `lenient`, a target that does not fit counts for nothing."""
    counts = torch.tensor([len(target) for target in targets])
    joined = torch.tensor([number for target in targets for number in target], dtype=torch.long)
    # CUDA's gradient varies from run to run, and MPS has none.
    scores = logits.float().log_softmax(dim=-1).transpose(0, 1).cpu()
    total = functional.ctc_loss(scores, joined, lengths, counts, blank, reduction="sum", zero_infinity=lenient)
    return total.to(logits.device) / max(len(joined), len(targets))
