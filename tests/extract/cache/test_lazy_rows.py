import numpy as np

from turnprobe.extract import Cache
from turnprobe.extract.cache.lazy_rows import LazyRows


def test_any_rows_come_from_disk_as_from_memory(extracted):
    cache, rows = Cache.open(extracted), np.random.default_rng(0).integers(3000, size=(500, 3))
    for stream in ("tiny", "prosody"):
        whole, stored = cache.read_layer(stream, "0"), cache.stored(stream, "0")
        for index in (rows, np.arange(400, 2600), rows):
            assert np.array_equal(LazyRows(stored)[index], whole[index])
    picked = LazyRows(stored, (4, 1), np.array([7, -1, 2]))[np.arange(3)]
    assert np.array_equal(picked, [whole[7, [4, 1]], [0, 0], whole[2, [4, 1]]])
