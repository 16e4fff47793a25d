"""Writing a model's layers to the end, whatever the model is."""

import time
from collections.abc import Callable

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.writer import LayerOverflowError
from turnprobe.pipelines.console import say


def write_until_it_fits(cache: Cache, name: str, write: Callable[[bool], object], began: float) -> None:
    """Start a layer that overflows again in float32, and record the time since `began`.

    `write` is told whether this is its first try.
    """
    is_first = True
    while True:
        try:
            write(is_first)
            break
        except LayerOverflowError as overflow:
            _, layer = overflow.args
            say(f"Layer {layer} of {name} holds values too large for float16, so it starts again in float32.")
            cache_writer.create_layer(cache, name, layer, cache.stored(name, layer).dims, "float32")
            is_first = False
    seconds = (cache.stream(name).seconds or 0) + time.monotonic() - began
    cache_writer.update_stream(cache, name, seconds=round(seconds, 1))
