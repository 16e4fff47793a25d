"""Stretches of time, as pairs of seconds."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

Span = tuple[float, float]
Spans = tuple[Span, ...]

_ROUNDING = 1e-6
_MOMENT = 0.001


def joined_spans(spans: Iterable[Span]) -> Spans:
    """Join those that touch or overlap."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + _ROUNDING:
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return tuple(joined)


def gaps_in(spans: Iterable[Span], start: float, end: float) -> Spans:
    """Return what the spans leave free between two times."""
    edges = pairwise([(start, start), *joined_spans(spans), (end, end)])
    gaps = ((max(before[1], start), min(after[0], end)) for before, after in edges)
    return tuple(gap for gap in gaps if gap[1] - gap[0] > _ROUNDING)


def length_of(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)


def shared_length(joined: Spans, others: Sequence[Span]) -> float:
    lengths = np.diff(joined).ravel()
    so_far = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)])
    return float(np.diff(np.interp(others, np.ravel(joined), so_far.ravel())).sum())


def somewhere_between(after: float, before: float) -> Span:
    """Return where untimed speech may lie, from its neighbours' times. If they leave no room, it touches both."""
    return (after, before) if before - after > _MOMENT else (min(after, before) - _MOMENT, max(after, before) + _MOMENT)
