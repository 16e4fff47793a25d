"""`turnprobe info`: what a run holds, with every finished shard read and checked."""

import pandas as pd

from turnprobe.extract.cache import Cache
from turnprobe.extract.layout import CONTOURS
from turnprobe.pipelines.run_folder import PathLike, as_path


def info(run: PathLike, stream_name: str | None = None) -> pd.DataFrame:
    """Return a row per cached layer. Its `state` is finished, unfinished or damaged."""
    cache = Cache.open(as_path(run))
    _ = cache.pauses
    rows = []
    for stream in [stream_name] if stream_name else filter(cache.holds, [*cache.streams(), CONTOURS]):
        for layer in cache.layers(stream):
            if not cache.has_array(stream, layer):
                rows.append({"stream": stream, "layer": layer, "state": "damaged"})
                continue
            array, damaged = cache.array(stream, layer), cache.damaged_shards(stream, layer)
            whole = len(cache.done_shards(stream, layer) - damaged)
            state = "damaged" if damaged else "finished" if whole == cache.shard_count else "unfinished"
            if stream != CONTOURS or damaged:
                size = sum(path.stat().st_size for path in (cache.folder / stream / layer).rglob("*") if path.is_file())
                shape = {"frames": array.shape[0], "dims": array.shape[1], "dtype": str(array.dtype), "bytes": size}
                rows.append(
                    {"stream": stream, "layer": layer, "state": state, "shards": f"{whole}/{cache.shard_count}"} | shape
                )
    columns = ["stream", "layer", "frames", "dims", "dtype", "bytes", "shards", "state"]
    return pd.DataFrame(rows, columns=columns).astype({"frames": "Int64", "dims": "Int64", "bytes": "Int64"})
