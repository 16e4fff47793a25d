"""`turnprobe info`: what a run holds, with every finished shard read and checked."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from turnprobe.extract.cache.layout import CONTOURS, LESSONS
from turnprobe.extract.cache.reading import Cache
from turnprobe.pipelines.options import PathLike, as_path, command
from turnprobe.pipelines.run.audit import AUDIT, Audit

_COLUMNS = ["stream", "layer", "frames", "dims", "dtype", "bytes", "shards", "state"]


@command()
def info(run: PathLike, stream: str | None = None) -> pd.DataFrame:
    """Return a row per cached layer. Its `state` is finished, unfinished or damaged."""
    cache = Cache.open(as_path(run))
    _ = cache.pauses
    rows = [row for name in ([stream] if stream else cache.streams()) for row in _layers(cache, name)]
    if stream is None:
        # What lies behind the streams is listed only when something is wrong with it.
        behind = [row for name in filter(cache.holds, (CONTOURS, LESSONS)) for row in _layers(cache, name)]
        audit = Audit.open(cache)
        for name, audited in audit.caches.items() if audit else ():
            found = (row for stream in audited.streams() for row in _layers(audited, stream))
            behind += [row | {"stream": f"{AUDIT}/{name}/{row['stream']}"} for row in found]
        rows += [row for row in behind if row["state"] != "finished"]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"frames": "Int64", "dims": "Int64", "bytes": "Int64"})


def _layers(cache: Cache, stream: str) -> Iterator[dict[str, Any]]:
    for layer in cache.layers(stream):
        if not cache.has_array(stream, layer):
            yield {"stream": stream, "layer": layer, "state": "damaged"}
            continue
        stored = cache.stored(stream, layer)
        damaged, shards = stored.damaged_shards(), stored.grid.shard_count
        whole = len(stored.done - damaged)
        size = sum(path.stat().st_size for path in (cache.folder / stream / layer).rglob("*") if path.is_file())
        state = "damaged" if damaged else "finished" if whole == shards else "unfinished"
        values = (stream, layer, stored.grid.frames, stored.dims, str(stored.dtype), size, f"{whole}/{shards}", state)
        yield dict(zip(_COLUMNS, values, strict=True))
