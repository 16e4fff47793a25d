"""Annotation tools' own files, through the field's readers: Praat's TextGrid, ELAN and CHAT."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from turnprobe.extract.corpus.audio_index import Annotation, Library
from turnprobe.extract.corpus.formats import turn_files
from turnprobe.extract.corpus.model import Corpus, Segment
from turnprobe.extract.corpus.text_files import check_size, composed, read_text
from turnprobe.extract.corpus.tiers import Tier, speech_segments
from turnprobe.extract.errors import UserError


@contextmanager
def _parsing(path: Path, kind: str) -> Iterator[None]:
    check_size(path)
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # These libraries fail in many ways on a damaged file.
        raise UserError(f"{path} cannot be read as {kind} ({type(error).__name__}: {error}). Save it again.") from error


def textgrid_tiers(path: Path) -> list[Tier]:
    from praatio import textgrid

    with _parsing(path, "a TextGrid in UTF-8 or UTF-16"):
        grid = textgrid.openTextgrid(str(path), False, reportingMode="silence", duplicateNamesMode="rename")
        return [
            Tier(composed(tier.name), [(start, end, composed(text)) for start, end, text in tier.entries])
            for tier in grid.tiers
            if isinstance(tier, textgrid.IntervalTier)
        ]


def read_textgrids(paths: list[Path], library: Library) -> Corpus:
    grids = {path: textgrid_tiers(path) for path in paths}
    if all(map(turn_files.holds_turns, grids.values())):
        return turn_files.from_textgrids(grids, library)
    annotations = (
        Annotation(path, (composed(path.stem),), speech_segments(path, tiers, library)) for path, tiers in grids.items()
    )
    return Corpus("TextGrid", library.pair(annotations))


def read_elan(paths: list[Path], library: Library) -> Corpus:
    import pympi

    annotations = []
    for path in paths:
        with _parsing(path, "an ELAN file"):
            document = pympi.Eaf(str(path), suppress_version_warning=True)
            media = {
                PurePosixPath(unquote(descriptor["MEDIA_URL"])).stem: descriptor
                for descriptor in document.media_descriptors
            }
            audible = [
                descriptor for descriptor in media.values() if descriptor.get("MIME_TYPE", "").startswith("audio")
            ]
            origin = int(audible[0].get("TIME_ORIGIN", 0)) if audible else 0
            tiers = []
            for name in document.get_tier_names():
                about = document.get_parameters_for_tier(name)
                timed = [
                    interval[:3] for interval in document.get_annotation_data_for_tier(name) if None not in interval[:2]
                ]
                # A tier with no text at all is speech that is segmented and not yet transcribed.
                blank = "" if any(text for _, _, text in timed) else "…"
                entries = [((a + origin) / 1000, (b + origin) / 1000, composed(text or blank)) for a, b, text in timed]
                tiers.append(
                    Tier(
                        composed(name), entries, composed(about.get("PARTICIPANT") or ""), bool(about.get("PARENT_REF"))
                    )
                )
        annotations.append(
            Annotation(path, tuple(map(composed, (path.stem, *media))), speech_segments(path, tiers, library))
        )
    return Corpus("ELAN", library.pair(annotations))


def read_chat(paths: list[Path], library: Library) -> Corpus:
    import pylangacq

    annotations, untimed = [], 0
    for path in paths:
        with _parsing(path, "CHAT"):
            document = pylangacq.CHAT.from_strs([read_text(path)], strict=False)
            media = [str(header.media["filename"]) for header in document.headers() if header.media]
            segments = []
            for utterance in (line for line in document.utterances() if line.participant):
                text = " ".join(token.word for token in utterance.tokens or ())
                if not library.is_speech(text) and not any(
                    mark in utterance.to_str() for mark in ("xxx", "yyy", "www")
                ):
                    continue
                if not utterance.time_marks:
                    untimed += 1
                    continue
                start, end = (milliseconds / 1000 for milliseconds in utterance.time_marks)
                source = f"{path}, the utterance at {start:g} s"
                segments.append(Segment(str(utterance.participant), start, end, None, text, source))
        if not segments:
            raise UserError(f"{path} has no utterance with a time bullet. Link it to its audio in CLAN.")
        annotations.append(Annotation(path, (composed(path.stem), *media), segments))
    if untimed:
        library.findings.decisions.append(f"Warning: {untimed} utterances have no times. Turns are built without them.")
    return Corpus("CHAT", library.pair(annotations))
