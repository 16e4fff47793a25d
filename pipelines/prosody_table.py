"""`turnprobe prosody`: the bank for one audio file."""

import numpy as np
import pandas as pd

from turnprobe.analysis.tables import csv_text
from turnprobe.extract.audio import Audio
from turnprobe.extract.errors import UserError
from turnprobe.extract.prosody.bank import TIMING, prosody_bank
from turnprobe.extract.prosody.names import FEATURES, PitchRange
from turnprobe.pipelines.console import say
from turnprobe.pipelines.options import PathLike, as_path, command
from turnprobe.pipelines.run.ownership import write_output


@command(PitchRange)
def prosody(
    audio: PathLike,
    output: PathLike | None = None,
    *,
    channel: int | None = None,
    overwrite: bool = False,
    **pitch_range: float,
) -> pd.DataFrame:
    """Return 100 rows a second of `time`, `f0_hz` (0 if unvoiced) and the 41 features; write them to `output`."""
    file = Audio.open(as_path(audio))
    if channel is None and file.channels > 1:
        say(f"{file.path} has {file.channels} channels; this is channel 0. --channel picks another.")
    chosen = file.chosen_channels(channel)[0]
    if output is not None and as_path(output).resolve() == file.path.resolve():
        raise UserError(f"{output} is the audio itself. Give -o a CSV file.")
    bank = prosody_bank(file.read()[:, chosen], file.rate, PitchRange(**pitch_range))
    leading = {"time": TIMING.centres(len(bank.f0_hz)).round(3), "f0_hz": bank.f0_hz.astype(np.float32)}
    table = pd.DataFrame(leading).join(pd.DataFrame(bank.features + 0, columns=FEATURES))
    if output is not None:
        write_output(as_path(output), csv_text(table).encode(), overwrite)
    return table
