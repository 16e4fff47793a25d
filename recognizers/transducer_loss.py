"""The transducer loss (Graves): minus the log of the summed probability of every alignment."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Joiner = Callable[[Tensor, Tensor], Tensor]

BLANK = 0

# Beyond this many logits, each stretch of them is dropped once used, and made again for the gradient.
_MOST_LOGITS_KEPT = 1 << 25


def transducer_loss(
    join: Joiner,
    encoded: Tensor,
    lengths: Tensor,
    predicted: Tensor,
    targets: Sequence[Sequence[int]],
    fastemit_lambda: float = 0,
) -> Tensor:
    """Return each cut's loss. `encoded` is (cuts, frames, dims), and `predicted` (cuts, most pieces + 1, dims).

    `join` gives logits for broadcast pairs of the two. `fastemit_lambda` changes only the gradient.
    """
    frames, places, counts = int(lengths.max()), predicted.shape[1], [len(target) for target in targets]
    pieces = join(encoded[0, :1], predicted[0, :1]).shape[-1]
    recomputed = pieces * int(lengths @ (torch.tensor(counts) + 1)) > _MOST_LOGITS_KEPT

    def two_scores(some_frames: Tensor, cut_places: Tensor, wanted: Tensor) -> Tensor:
        scores = join(some_frames[:, None], cut_places[None]).float().log_softmax(dim=-1)
        return scores.gather(-1, wanted.expand(len(some_frames), -1, -1))

    lattices = []
    for cut_frames, length, prediction, target in zip(encoded, lengths.tolist(), predicted, targets, strict=True):
        wanted = torch.tensor([[BLANK, piece] for piece in (*target, BLANK)], device=cut_frames.device)
        stretches = cut_frames[:length].split(max(_MOST_LOGITS_KEPT // (pieces * len(wanted)), 1))
        arguments = ((stretch, prediction[: len(wanted)], wanted) for stretch in stretches)
        scored = [checkpoint(two_scores, *a, use_reentrant=False) if recomputed else two_scores(*a) for a in arguments]
        lattices.append(functional.pad(torch.cat(scored), (0, 0, 0, places - len(wanted), 0, frames - length)))
    # The sums run to thousands and their differences matter, which takes float64. The lattice is small.
    blank, piece = torch.stack(lattices).cpu().double().unbind(dim=-1)
    piece = piece + fastemit_lambda * (piece - piece.detach())
    return -_log_likelihood(blank, piece, lengths, torch.tensor(counts)).float().to(encoded.device)


def _log_likelihood(blank: Tensor, piece: Tensor, lengths: Tensor, counts: Tensor) -> Tensor:
    """Sum the lattice, whose two steps are scored as (cuts, frames, places), one place at a time.

    To be at frame t of a place is to have come up to it at some frame s ≤ t and written blanks since, so a whole
    row is one cumulative log-sum.
    """
    waited = blank.cumsum(dim=1) - blank
    steps = (waited + piece)[..., :-1] - waited[..., 1:]
    rows = [torch.zeros_like(blank[..., 0])]  # each less its `waited`
    for step in steps.unbind(dim=-1):
        rows.append((rows[-1] + step).logcumsumexp(dim=1))
    return (torch.stack(rows, dim=-1) + waited + blank)[torch.arange(len(blank)), lengths - 1, counts]
