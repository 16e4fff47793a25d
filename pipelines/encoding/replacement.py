"""`extract --overwrite`: putting what was built beside a run in its place."""

from pathlib import Path

from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.layout import CACHE_FOLDER, CUTS_FILE, PAUSES_FILE
from turnprobe.extract.cache.reading import Cache, is_run
from turnprobe.extract.errors import DamagedCacheError, UserError
from turnprobe.pipelines.encoding.cut_plan import CONVERSATION, CutPlan
from turnprobe.pipelines.run import audit
from turnprobe.pipelines.run.files import MANIFEST, read_note
from turnprobe.pipelines.run.guard import first_difference
from turnprobe.pipelines.run.spliced import EVENTS_FILE, SPLICED, is_spliced
from turnprobe.pipelines.run.staging import remove, swap_in


def cache_of_same_cuts(run: Path, plan: CutPlan) -> Cache | None:
    """Return the run's cache if its streams still hold under this plan, whatever describes its cuts."""
    try:
        cache = Cache.open(run) if is_run(run) else None
    except DamagedCacheError:
        return None
    if cache is None:
        return None
    try:
        plan.require_agreement(cache, but_for_metadata=True)
    except UserError:
        return None
    return cache


def replace_cache(staged: Cache, run: Path) -> None:
    """Replace the whole cache. Its audit goes with it."""
    replaced = read_note(run / MANIFEST).get("extract", {})
    entries = [CUTS_FILE, PAUSES_FILE, *sorted({*replaced.get(CONVERSATION, ()), *staged.attributes[CONVERSATION]})]
    if replaced.get("cut_settings", {}).get("events") or is_spliced(staged):
        entries += [SPLICED, EVENTS_FILE]
    swap_in(staged.run, run, [*entries, CACHE_FOLDER])
    if (run / audit.AUDIT / audit.RECORD).is_file():
        for name in reversed(audit.ENTRIES):
            remove(run / audit.AUDIT / name)


def can_join(staged: Cache, cache: Cache) -> bool:
    tied = {name: staged.attributes[name] for name in ("cut_checksum", "channel_checksum", "shard_frames")}
    return first_difference(cache.attributes, tied) is None


def replace_streams(staged: Cache, cache: Cache, base: list[str], encoders: list[str]) -> None:
    """Replace these streams. All else in the cache stays."""
    for name in filter(cache.holds, base):  # Made again from the same audio, they are the same.
        cache_writer.update_stream(staged, name, id=cache.stream(name).id)
    for name in filter(cache.holds, encoders):
        if cache.stream(name).id == staged.stream(name).id:
            _keep_other_layers(staged, cache, name)
    swap_in(staged.folder, cache.folder, [*base, *encoders])
    if is_spliced(staged):
        swap_in(staged.run, cache.run, [SPLICED, EVENTS_FILE])


def _keep_other_layers(staged: Cache, cache: Cache, stream: str) -> None:
    others = [layer for layer in cache.layers(stream) if layer not in staged.layers(stream)]
    cache_writer.update_stream(cache, stream, cached_layers=sorted(set(cache.layers(stream)) - set(others)))
    for layer in (layer for layer in others if cache.has_array(stream, layer)):
        (cache.folder / stream / layer).rename(staged.folder / stream / layer)
        cache_writer.update_stream(staged, stream, cached_layers=sorted([*staged.layers(stream), layer]))


def mend_tables(staged: Cache, cache: Cache) -> Cache:
    """Put back a table that is missing or damaged, and keep one that a user has only edited."""
    for name, table in ((CUTS_FILE, "cuts"), (PAUSES_FILE, "pauses")):
        try:
            getattr(cache, table)
        except DamagedCacheError:
            cache_writer.write_table(cache.run / name, getattr(staged, table))
    return Cache.open(cache.run)
