"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


CorpusArgument = Annotated[Path, typer.Argument(help="A folder of audio, annotated or not, or a manifest or table.")]
RunArgument = Annotated[Path, typer.Argument(help="The run's folder.")]
Hdf5Argument = Annotated[Path, typer.Argument(help="An HDF5 file with a frames × dimensions dataset per cut.")]
Layers = Annotated[list[str] | None, option("Only these layers, as in 0,6,12.", metavar="LIST")]
Overwrite = Annotated[bool, option("Make what this command names afresh, in place of any other.", "--overwrite")]
OverwriteFile = Annotated[bool, option("Write over files that exist.", "--overwrite")]
Device = Annotated[str | None, option("Default: cuda if there is one, else mps, else cpu.")]
Out = Annotated[Path | None, option("Write results here instead of in RUN.", metavar="FOLDER")]
Jobs = Annotated[int | None, option("Cores to use. Default: all that this process may.")]
SkipErrors = Annotated[bool, option("Leave out faulty recordings, and list them.", "--skip-errors")]
Annotations = Annotated[Path | None, option("Where the annotations are, if not in CORPUS.", metavar="PATH")]
Tiers = Annotated[list[str] | None, option("The tiers that are speech, as names or patterns.", metavar="LIST")]
SilenceLabels = Annotated[list[str] | None, option("More labels that mean silence.", metavar="LIST")]
MetadataFile = Annotated[Path | None, option("A table by recording and speaker, with person or more.", metavar="FILE")]
PitchFloor = Annotated[float | None, option("The lowest pitch, in Hz. Default: 60.")]
PitchCeiling = Annotated[float | None, option("The highest pitch, in Hz. Default: 500.")]
Task = Annotated[
    str | None, option("A cut for each turn (the default), or each utterance.", metavar="turns|utterances|asr")
]
Predict = Annotated[
    str | None, option("hold-shift, backchannel, column:NAME, tier:NAME or a CSV. Default: turn-end.", metavar="TARGET")
]
LabelKind = Annotated[str | None, option("What your labels are. Default: auto.", metavar="auto|classes|numbers")]
Speakers = Annotated[Path | None, option("Only these speakers: a name a line.", metavar="FILE")]
Longest = Annotated[float | None, option("Leave out utterances of more seconds. Default: 60.")]
MovedCorpus = Annotated[Path | None, option("Where the corpus is now, if it has moved.", "--audio-root", "--corpus")]
SchedulerAddress = Annotated[str | None, option("A Dask scheduler whose workers see RUN, or local.", metavar="ADDRESS")]
Limit = Annotated[int | None, option("Take a seeded sample of this many cuts, spread over speakers.")]
Target = Annotated[str | None, option("Take cuts from one side only: a speaker, or a channel from 0.")]
SpeakerScope = Annotated[str | None, option("Where a name means one person.", metavar="auto|recording|corpus")]
Snap = Annotated[str | None, option("Trim segments to the speech that Silero VAD hears.", metavar="auto|on|off")]
Tail = Annotated[float | None, option("Most seconds kept after a turn's end. Default: 1.3.")]
Lapse = Annotated[float | None, option("A pause of more seconds starts a turn afresh. Default: 2.")]
Backchannel = Annotated[float | None, option("Most seconds that a backchannel lasts. Default: 1.")]
BackchannelPause = Annotated[float | None, option("Most seconds that the holder pauses around one. Default: 1.")]


def given_only(options: dict[str, Any]) -> dict[str, Any]:
    """Leave each default to the function that owns it."""
    return {name: value for name, value in options.items() if value is not None}
