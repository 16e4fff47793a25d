"""What a detector is given under one split: the layer, and the added stream with its controls."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from turnprobe.extract.frames import Floats, Ints, Rows
from turnprobe.probes.controls import unbiased_rows
from turnprobe.probes.design import Design
from turnprobe.probes.nuisance import Residualiser, clock_table, group_means
from turnprobe.probes.scaling import standardise
from turnprobe.probes.splits import Split

_RESIDUAL_FIT_FRAMES = 40_000
_MOST_DEVIATIONS = 4  # Unclipped, one new speaker whose pitch tracks badly can lose more than all the others gain.
_CHUNK_FRAMES = 2048
_GATHERED_FRAMES = 256  # few enough to stay in the processor's cache
_AVERAGED_CUTS = 128


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), _CHUNK_FRAMES):
        yield rows[start : start + _CHUNK_FRAMES]


class Inputs:
    """A layer and an added stream under one split. All that is fitted here sees only the fit speakers.

    `base_inputs` are the arrays (frames, dims) that every detector gets. The added stream is standardised and, where
    the protocol says so, reduced to what they do not already hold. One that stays on disk is prepared as it is read.
    """

    def __init__(
        self, design: Design, split: Split, base_inputs: Sequence[Rows], added: Rows | None, clock: bool
    ) -> None:
        self.design, self.split = design, split
        self.shared = _Shared(design, split, base_inputs, clock)
        if added is not None:
            prepared = _Prepared(design, split, self.shared, added)
            self.added: Rows = prepared.at(np.arange(len(added))) if isinstance(added, np.ndarray) else prepared
        self._cut_means: Floats | None = None

    def added_and_shifted(self, rows: Ints) -> list[Floats]:
        """Return the added stream at these frames, and then each repeat of its control."""
        return list(self.added[np.stack([rows, *(order[rows] for order in self.design.shifts)])])

    def cut_means(self, rows: Ints) -> Floats:
        """Return the added stream's mean over each frame's cut, or whatever block the control moves it in."""
        blocks = self.design.target.control.blocks(self.design.frames)
        if self._cut_means is None:  # They take a sweep of the layer, which the scan never needs.
            self._cut_means = self._averages(blocks)
        return self._cut_means[blocks[rows]]

    def _averages(self, blocks: Ints) -> Floats:
        rows = unbiased_rows(self.design.frames)
        rows = rows[np.argsort(blocks[rows], kind="stable")]
        means = np.zeros((blocks.max() + 1, self.added.shape[1]), np.float32)
        for some_rows in np.split(rows, np.flatnonzero(np.diff(blocks[rows] // _AVERAGED_CUTS)) + 1):
            numbers, groups = np.unique(blocks[some_rows], return_inverse=True)
            means[numbers] = group_means(self.added[some_rows], groups)
        return means


class _Shared:
    def __init__(self, design: Design, split: Split, base_inputs: Sequence[Rows], clock: bool) -> None:
        self._base_inputs, self._positions, self._clock = base_inputs, design.frames.position, None
        self.clock_columns = slice(sum(values.shape[1] for values in base_inputs), None)
        if clock:
            fit_positions = self._positions[design.rows_of(split.fit)]
            self._clock = clock_table(fit_positions, int(self._positions.max()) + 1).astype(np.float32)

    def __call__(self, rows: Ints) -> Floats:
        """Return a fresh copy of the alone input at these frames, not yet standardised."""
        parts: list[tuple[Rows, Ints]] = [(values, rows) for values in self._base_inputs]
        if self._clock is not None:
            parts.append((self._clock, self._positions[rows]))
        edges = np.cumsum([0, *(values.shape[1] for values, _ in parts)])
        joined = np.empty((len(rows), edges[-1]), dtype=np.float32)
        for (values, index), first, last in zip(parts, edges, edges[1:], strict=False):
            for start in range(0, len(rows), _GATHERED_FRAMES):
                joined[start : start + _GATHERED_FRAMES, first:last] = values[index[start : start + _GATHERED_FRAMES]]
        return joined


class _Prepared:
    """The added stream as detectors get it, worked out at whatever frames it is indexed with."""

    def __init__(self, design: Design, split: Split, shared: Callable[[Ints], Floats], added: Rows) -> None:
        self._shared, self._added, self.shape, self._weights = shared, added, added.shape, None
        rows = design.whole_cut_rows(split.fit, _RESIDUAL_FIT_FRAMES)
        sample = added[rows].astype(np.float32, copy=False)
        self._scale = standardise(sample)
        if design.protocol.residualises:
            scale = standardise(base := shared(rows))
            frames, blocks = design.frames, design.target.control.blocks(design.frames)[rows]
            residualiser = Residualiser() if frames.kept_positions is None else Residualiser(alpha=None)
            residualiser.fit(base, sample, blocks, speakers=None if np.ptp(blocks) else frames.speaker[rows])
            self._weights = (residualiser.coef_ * scale.factor).T
            self._shared_mean, self._intercept = scale.mean, residualiser.intercept_

    def __len__(self) -> int:
        return len(self._added)

    def __getitem__(self, index: Ints) -> Floats:
        rows, places = np.unique(index, return_inverse=True)
        return self.at(rows)[places]

    def at(self, rows: Ints) -> Floats:
        prepared = np.empty((len(rows), self.shape[1]), np.float32)
        for chunk, piece in zip(chunks(rows), chunks(prepared), strict=True):
            piece[:] = self._scale.apply(self._added[chunk].astype(np.float32, copy=False))
            if self._weights is not None:
                base = self._shared(chunk)
                base -= self._shared_mean
                piece -= base @ self._weights
                piece -= self._intercept
                piece.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS, out=piece)
        return prepared
