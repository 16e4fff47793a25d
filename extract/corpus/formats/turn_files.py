"""turnprobe's own listings of cuts, as a table or as TextGrids. Read back, their turns are taken as they stand."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from turnprobe.extract.audio import Audio, Tracks
from turnprobe.extract.corpus.audio_index import Library
from turnprobe.extract.corpus.descriptions import column_names, description_of
from turnprobe.extract.corpus.model import CUT_COLUMNS, Corpus, Cut, Recording, Segment, annotated_recording
from turnprobe.extract.corpus.rows import SOURCE, Row
from turnprobe.extract.corpus.text_files import parse_channel, parse_seconds
from turnprobe.extract.corpus.tiers import Tier
from turnprobe.extract.errors import RecordingError, UserError
from turnprobe.extract.frames import FRAME_RATE

TURN_END = "turn_end"
LONGEST_CUT_SECONDS = 120
FILE_SEPARATOR = " | "

_RECORDING_TIER, _AUDIO_TIER, _TAIL = "turnprobe recording", "turnprobe audio", "tail"
_SPEAKER_TIER = re.compile(r"(?P<speaker>.+) \(channel (?P<channel>\d+)\)")
_FORMAT = "Turns as listed"


def audio_cell(audio: Audio) -> str:
    return FILE_SEPARATOR.join(str(path.absolute()) for path in audio.paths)


def textgrid_bytes(recording: Recording, cuts: list[Cut]) -> bytes:
    """Give each speaker a tier, in which a turn bears its cut's name and is followed by its tail."""
    from praatio import textgrid

    duration = max(recording.audio.duration, *(cut.end for cut in cuts))
    tiers: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
    for cut in sorted(cuts, key=lambda cut: cut.start):
        name = f"{cut.speaker} (channel {cut.channel})"
        if tiers[name] and tiers[name][-1][1] > cut.start:
            raise UserError(
                f"Two cuts of {cut.speaker} overlap at {cut.start:g} s, which a tier cannot show. List them as CSV."
            )
        tiers[name].append((cut.start, cut.turn_end, cut.cut))
        if cut.end > cut.turn_end:
            tiers[name].append((cut.turn_end, cut.end, _TAIL))
    tiers |= {
        _RECORDING_TIER: [(0, duration, recording.name)],
        _AUDIO_TIER: [(0, duration, audio_cell(recording.audio))],
    }
    grid = textgrid.Textgrid(0, duration)
    for name, entries in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, entries, 0, duration))
    with TemporaryDirectory() as folder:  # praatio writes only to a path.
        path = Path(folder, "turns.TextGrid")
        grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
        return path.read_bytes()


def holds_turns(tiers: list[Tier]) -> bool:
    return any(tier.name == _AUDIO_TIER for tier in tiers)


def from_textgrids(grids: dict[Path, list[Tier]], library: Library) -> Corpus:
    recordings = []
    for path, tiers in grids.items():
        notes = {tier.name: tier.entries[0][2] for tier in tiers if tier.entries}
        name, cuts = notes.get(_RECORDING_TIER, path.stem), []
        for tier in (tier for tier in tiers if tier.name not in (_RECORDING_TIER, _AUDIO_TIER)):
            if not (found := _SPEAKER_TIER.fullmatch(tier.name)):
                raise UserError(
                    f"{path}: the tier {tier.name!r} is not named as in 'ann (channel 0)'. Rename or remove it."
                )
            tails = {start: end for start, end, label in tier.entries if label == _TAIL}
            for start, end, label in (entry for entry in tier.entries if entry[2] != _TAIL):
                cut = Cut(label, name, int(found["channel"]), found["speaker"], start, end, tails.get(end, end))
                cuts.append((cut, f"{path}, tier {tier.name!r} at {start:g} s"))
        with library.findings.guard(name):
            recordings.append(_recording(name, notes.get(_AUDIO_TIER, ""), cuts, path, library))
    return Corpus(_FORMAT, recordings, names_are_people=True)


def from_table(path: Path, headings: list[str], rows: list[Row], library: Library) -> Corpus:
    others = column_names(heading for heading in headings if heading not in (*CUT_COLUMNS, "audio"))
    by_recording = defaultdict(list)
    files: dict[str, str] = {}
    for row in rows:
        source = row[SOURCE]
        if lacking := next((c for c in ("recording", "speaker", "start", TURN_END, "end") if not row.get(c)), None):
            raise UserError(f"{source}: a listing of cuts needs its {lacking}. Fill it in, or remove the row.")
        start, turn_end, end = (parse_seconds(row[column], source) for column in ("start", TURN_END, "end"))
        channel, name = parse_channel(row.get("channel", ""), 0, source) or 0, row["recording"]
        cut = Cut(row.get("cut", ""), name, channel, row["speaker"], start, turn_end, end, row.get("text", ""))
        by_recording[name].append((replace(cut, description=description_of(row, others)), source))
        files[name] = files.get(name) or row.get("audio", "")
    recordings = []
    for name, cuts in by_recording.items():
        with library.findings.guard(name):
            recordings.append(_recording(name, files[name], cuts, path, library))
    return Corpus(_FORMAT, recordings, names_are_people=True)


def _recording(name: str, audio_files: str, cuts: list[tuple[Cut, str]], listing: Path, library: Library) -> Recording:
    def found(written: str) -> Path:
        """The audio may have moved since it was listed."""
        path = library.listed(written, listing, str(listing))
        return path if path.is_file() else library.listed(PurePath(written).name, listing, str(listing))

    audio = Tracks.of([Audio.open(found(written)) for written in (audio_files or name).split(FILE_SEPARATOR)])
    for cut, source in cuts:
        if not cut.start < cut.turn_end <= cut.end or not 1 / FRAME_RATE <= cut.end - cut.start <= LONGEST_CUT_SECONDS:
            raise RecordingError(
                f"{source}: start, turn_end and end are {cut.start:g}, {cut.turn_end:g} and {cut.end:g} s. They must "
                f"come in that order, and span at most {LONGEST_CUT_SECONDS} s."
            )
        if cut.channel >= audio.channels or cut.turn_end > audio.duration:
            raise RecordingError(
                f"{source}: {audio.path} has {audio.channels} channels of {audio.duration:.1f} s. Check the row."
            )
    segments = [
        Segment(cut.speaker, cut.start, cut.end, cut.channel, cut.text, source, cut.description) for cut, source in cuts
    ]
    given = tuple(replace(cut, end=min(cut.end, audio.duration), label=cut.speaker) for cut, _ in cuts)
    return replace(annotated_recording(name, audio, segments), given=given)
