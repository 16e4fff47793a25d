"""ELAN's `.eaf`."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

from turnprobe.extract.corpus.audio_index import Annotation, Library
from turnprobe.extract.corpus.model import Corpus
from turnprobe.extract.corpus.spans import somewhere_between
from turnprobe.extract.corpus.text_files import composed, parsing
from turnprobe.extract.corpus.tiers import Tier, speech_segments
from turnprobe.extract.errors import RecordingError


def read_elan(paths: list[Path], library: Library) -> Corpus:
    annotations = []
    for path in paths:
        with library.findings.guard(path.stem):
            names, tiers = elan_tiers(path, library)
            annotations.append(Annotation(path, names, *speech_segments(path, tiers, library)))
    return Corpus("ELAN", library.pair(annotations))


def elan_tiers(path: Path, library: Library) -> tuple[tuple[str, ...], list[Tier]]:
    """Return what its audio may be called, and its tiers."""
    import pympi

    with parsing(path, "an ELAN file"):
        document = pympi.Eaf(str(path), suppress_version_warning=True)
        names, origin = _audio_and_origin(path, document.media_descriptors, library)
        return names, [_tier(document, name, origin) for name in document.get_tier_names()]


def _audio_and_origin(path: Path, media: list[dict[str, str]], library: Library) -> tuple[tuple[str, ...], int]:
    """Each linked file has its own `TIME_ORIGIN`: the millisecond in it at which the annotation's times begin."""
    audible_first = sorted(media, key=lambda linked: not linked.get("MIME_TYPE", "").startswith("audio"))
    files = [
        (PureWindowsPath(composed(unquote(linked["MEDIA_URL"]))), int(linked.get("TIME_ORIGIN") or 0))
        for linked in audible_first
    ]
    names = (composed(path.stem), *(file.stem for file, _ in files))
    audio = next(filter(None, (library.named(name, path, str(path)) for name in names)), None)
    found = composed(audio.name if audio else "").casefold()
    by_name = {origin for file, origin in files if file.name.casefold() == found}
    by_stem = [origin for file, origin in files if file.stem.casefold() == Path(found).stem]
    audible = {int(m.get("TIME_ORIGIN") or 0) for m in media if m.get("MIME_TYPE", "").startswith("audio")}
    origins = by_name or set(by_stem[:1]) or audible or {origin for _, origin in files} or {0}
    if len(origins) > 1:
        raise RecordingError(
            f"{path} links files that begin at different times, and it is unclear which is the corpus's audio. "
            f"Name that after one of them, such as {files[0][0].name}."
        )
    return names, origins.pop()


def _tier(document: Any, name: str, origin: int) -> Tier:
    about = document.get_parameters_for_tier(name)

    def seconds(time: int | None) -> float | None:
        return None if time is None else (time + origin) / 1000

    listed = [
        (seconds(start), seconds(end), composed(text or "").strip())
        for start, end, text, *_ in document.get_annotation_data_for_tier(name)
    ]
    # A tier with no text at all is speech that is segmented and not yet transcribed.
    blank = "" if any(text for _, _, text in listed) else "…"
    entries, unknown, known = [], [], 0.0
    for number, (start, end, text) in enumerate(listed):
        if start is not None and end is not None and (text or blank):
            entries.append((start, end, text or blank))
        else:  # It is not aligned, or it alone is not transcribed.
            later = (time for times in listed[number:] for time in times[:2] if time is not None and time != start)
            unknown.append(somewhere_between(known if start is None else start, next(later, math.inf)))
        known = end or start or known
    participant, is_dependent = composed(about.get("PARTICIPANT") or ""), bool(about.get("PARENT_REF"))
    return Tier(composed(name), entries, participant, is_dependent, tuple(unknown))
