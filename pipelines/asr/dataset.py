"""Reading a model's inputs from the cache, a cut at a time, so that memory does not follow the corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stored_layer import StoredLayer
from turnprobe.extract.frames import Ints, rng_for
from turnprobe.pipelines.compute.trainings import fields_only
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers.batches import Batch, Inputs

_CALIBRATION_FRAMES = 20_000


@dataclass(frozen=True)
class Dataset:
    """The rows of several runs are numbered on from one to the next."""

    runs: tuple[Path, ...]
    sources: Mapping[str, Source]  # by the model's name for each. The first sets the frame rate.
    borrowed: Mapping[str, Mapping[int, int]] = field(default_factory=dict)  # inputs read from another row
    shuffled: tuple[str, ...] = ()  # inputs whose frames come in a random order

    __reduce__ = fields_only

    @cached_property
    def _layers(self) -> dict[str, list[StoredLayer]]:
        caches = [Cache.open(run) for run in self.runs]
        return {
            name: [cache.stored(source.stream, source.layer) for cache in caches]
            for name, source in self.sources.items()
        }

    @cached_property
    def _first_rows(self) -> Ints:
        return np.cumsum([0, *(len(layer.grid.offsets) - 1 for layer in next(iter(self._layers.values())))])

    @cached_property
    def lengths(self) -> Ints:
        return np.concatenate([np.diff(layer.grid.offsets) for layer in next(iter(self._layers.values()))])

    @property
    def frame_rate(self) -> float:
        return next(iter(self._layers.values()))[0].grid.rate

    def cut(self, row: int) -> Inputs:
        inputs = {}
        for name, source in self.sources.items():
            read = self.borrowed[name][row] if name in self.borrowed else row
            run = self._first_rows.searchsorted(read, side="right") - 1
            frames = source.picked(self._layers[name][run].cut(read - self._first_rows[run]))
            inputs[name] = torch.from_numpy(
                rng_for("shuffle", row).permutation(frames) if name in self.shuffled else frames
            )
        return inputs

    def batch(self, rows: Sequence[int], texts: Sequence[str] | None = None, pinned: bool = False) -> Batch:
        """`texts` has an entry for every row of the runs."""
        return Batch.of([self.cut(row) for row in rows], [texts[row] for row in rows] if texts else (), pinned)

    def sample(self, rows: Ints) -> list[Inputs]:
        """Return enough of these cuts to measure means and scales on."""
        drawn = rng_for("calibration").permutation(rows)
        return [self.cut(row) for row in drawn[: 1 + np.cumsum(self.lengths[drawn]).searchsorted(_CALIBRATION_FRAMES)]]
