"""A layer too large for memory, which reads only the rows that it is indexed with."""

from dataclasses import dataclass

import numpy as np

from turnprobe.extract.cache.stored_layer import StoredLayer
from turnprobe.extract.frames import Floats, Ints


@dataclass(frozen=True)
class LazyRows:
    """With `rows`, its row `i` is the layer's `rows[i]`, or zeros where that is negative."""

    layer: StoredLayer
    columns: tuple[int, ...] | None = None
    rows: Ints | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns) if self.columns else self.layer.dims

    def __len__(self) -> int:
        return self.layer.grid.frames if self.rows is None else len(self.rows)

    def __getitem__(self, index: Ints) -> Floats:
        wanted = (index if self.rows is None else self.rows[index]).ravel()
        values = self.layer.take(np.maximum(wanted, 0))
        values[wanted < 0] = 0
        return (values.take(self.columns, axis=1) if self.columns else values).reshape(*index.shape, -1)
