"""Labels that lie outside the run: in a user's table, or in the corpus's tiers."""

from pathlib import Path

import pandas as pd

from turnprobe.extract.cache.reading import Cache

TIER = "tier:"


def read_given_labels(cache: Cache, source: str) -> pd.DataFrame | None:
    """`source` is `tier:NAME` or a file. Return None if its files are not at hand."""
    from turnprobe.extract.corpus.label_files import read_label_table, read_tier

    if not source.startswith(TIER):
        return read_label_table(Path(source)) if Path(source).is_file() else None
    about = cache.attributes
    place = Path(about.get("reading", {}).get("annotations") or about.get("corpus_location", about["corpus"]["path"]))
    return read_tier(place if place.is_dir() else place.parent, source.removeprefix(TIER)) if place.exists() else None
