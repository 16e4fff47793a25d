"""Results as commit d5536f9 wrote them, with stream ids but no record of their other inputs or their files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnprobe.extract.cache.reading import Cache
from turnprobe.pipelines.run.audit import AUDIT, PLACEBO
from turnprobe.pipelines.run.files import MODELS, PARTS, read_note
from turnprobe.pipelines.run.staging import remove
from turnprobe.pipelines.run.state import COMMON_READING, CUTS, PAUSES, RunState, column_input, stream_input
from turnprobe.pipelines.run.store import KEY_FILE, Key, Store

_SETTINGS = "study.json"
_CUTS_CHECKSUM = "the cuts of checksum"
_UNKNOWN = "unknown"  # matches no digest


@dataclass(frozen=True)
class ReleasedResult:
    folder: Path
    key: Key
    made_from: dict[str, str]


def released_results(folder: Path, cache: Cache, manifest: dict[str, Any]) -> list[ReleasedResult]:
    if not (study := read_note(folder / PARTS / _SETTINGS)):
        return []
    state = RunState(cache)
    settings = {name: str(study[name]) for name in ("--seed", "--protocol", "--given")}
    cuts = _cuts_digest(state, study[_CUTS_CHECKSUM], manifest, _studied_speakers(manifest))
    given = [] if study["--given"] == "(none)" else study["--given"].split(",")
    given_streams = [label.partition(":")[0].partition("/")[0] for label in given]

    results = []
    for path in sorted((folder / PARTS).glob(f"[!.]*/{KEY_FILE}")):
        if "streams" not in (stored := read_note(path)):
            continue
        made_from = {CUTS: cuts}
        for name, identity in stored["streams"].items():
            made_from[AUDIT if name == "_audit" else stream_input(name)] = identity
        columns = dict(stored["columns"])
        details = {"reading": columns.pop("_view", "offline")}
        if stored["kind"] == "endpoint":
            details["layers"] = columns.pop("_layers")
        if stored["kind"] == "audit":
            details["reading"] = _reading_of_check(state, columns)
        unrecorded = _unrecorded_inputs(stored["kind"], columns, given_streams)
        made_from |= {name: state.digest(name) or _UNKNOWN for name in unrecorded if name not in made_from}
        key = Key(stored["kind"], columns, sorted(made_from), stored["order"], details)
        results.append(ReleasedResult(path.parent, key, settings | made_from))
    return results


def _unrecorded_inputs(kind: str, columns: dict[str, str], given_streams: list[str]) -> list[str]:
    """Return what a result read beyond the streams in its key."""
    if kind in ("baseline", "endpoint"):
        return [PAUSES]
    if kind == "groups":
        return [column_input(columns["by"])]
    if kind != "audit" or columns["check"] in ("lookahead_ms", "placebo_auc"):
        return []
    if columns["encoder"] == "elapsed":
        return [COMMON_READING]
    added = ["prosody"] if columns["check"] == "sample_gain" else []
    return [stream_input(name) for name in (*given_streams, *added)]


def _reading_of_check(state: RunState, columns: dict[str, str]) -> str:
    """An audit's check does not record which frames it was made on, but that follows from the run."""
    if columns["check"] in ("lookahead_ms", "placebo_auc"):
        return "audited" if columns["check"] == "lookahead_ms" else PLACEBO
    is_cached = columns["encoder"] in state.streams
    return (is_cached and state.streaming_kind(columns["encoder"], columns["layer"])) or _UNKNOWN


def migrate(store: Store, results: list[ReleasedResult]) -> None:
    """Record each as the store does today, without its files: its method is gone, so it is to be made again."""
    for result in results:
        store.save(result.key, {}, result.made_from)
        remove(result.folder)
    for name in (_SETTINGS, "predicted.json"):
        remove(store.folder / name)


def experiment_inputs(folder: Path, cache: Cache, manifest: dict[str, Any], experiment: str) -> dict[str, str]:
    """Return what an ASR experiment's published rows were made from."""
    entry = manifest["asr"][experiment]
    if "made_from" in entry:
        return entry["made_from"]
    speakers = {name for split in entry["splits"].values() for name in split["speakers"]}
    made_from = {CUTS: _cuts_digest(RunState(cache), manifest["extract"]["cut_checksum"], manifest, speakers)}
    for name, identity in read_note(folder / MODELS / experiment / "experiment.json").items():
        if name.startswith("the stream "):
            made_from[stream_input(name.removeprefix("the stream ").removesuffix(" of id"))] = identity
    return made_from


def _studied_speakers(manifest: dict[str, Any]) -> set[str]:
    return {name for split in manifest.get("probe", {}).get("splits", []) for role in split.values() for name in role}


def _cuts_digest(state: RunState, checksum: int, manifest: dict[str, Any], named: set[str]) -> str:
    """The cuts count as unchanged if their checksum holds, and their speakers are those that the manifest names."""
    speakers = set(state.cuts["speaker"])
    count = manifest.get("extract", {}).get("speakers", len(speakers))
    is_same = checksum == state.cache.attributes["cut_checksum"] and count == len(speakers) and named <= speakers
    # Any cache with an id was made after these results, in place of theirs.
    return (state.digest(CUTS) or _UNKNOWN) if is_same and "id" not in state.cache.attributes else _UNKNOWN
