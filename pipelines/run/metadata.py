"""`probe --metadata`: a table joined to the cuts, of which the results folder keeps a copy."""

from pathlib import Path

import pandas as pd

from turnprobe.extract.corpus.descriptions import RESERVED_COLUMNS
from turnprobe.extract.corpus.metadata import PERSON, Metadata
from turnprobe.extract.corpus.rows import plain_name
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.console import counted, say
from turnprobe.pipelines.run.files import METADATA
from turnprobe.pipelines.run.ownership import OwnFiles

_KEYS = ["recording", "speaker"]


def read_metadata(path: Path, cuts: pd.DataFrame) -> Metadata:
    metadata = Metadata.read(path, RESERVED_COLUMNS)
    lacking = described_cuts(cuts, metadata)[1]
    if len(lacking) == cuts["speaker"].nunique():
        raise UserError(f"--metadata fits no speaker, such as {lacking[0]}. Check its names.")
    if lacking:
        say(f"Warning: --metadata has no row for {counted(len(lacking), 'speaker')}, such as {lacking[0]}.")
    return metadata


def kept_metadata(results_folder: Path, run: Path) -> Metadata | None:
    """Return the table that a results folder was last given, or else the one that its run was."""
    for folder in (results_folder, run):
        if OwnFiles(folder).is_own(METADATA):
            table = pd.read_parquet(folder / METADATA).set_index(_KEYS)
            return Metadata(list(table.columns), table.to_dict("index"))
    return None


def metadata_bytes(metadata: Metadata) -> bytes:
    rows = [dict(zip(_KEYS, key, strict=True)) | values for key, values in metadata.rows.items()]
    return pd.DataFrame(rows).to_parquet(index=False)


def described_cuts(cuts: pd.DataFrame, metadata: Metadata) -> tuple[pd.DataFrame, list[str]]:
    """Return the cuts with the table's columns and people, and the speakers that it has no row for."""
    by_person = {row[PERSON]: row for row in metadata.rows.values() if row.get(PERSON)}
    rows, lacking = [], set()
    for recording, speaker in zip(cuts["recording"], cuts["speaker"], strict=True):
        # The cuts may know a speaker as annotated, with the recording before that, or as a person.
        annotated = speaker.removeprefix(f"{recording}:")
        row = metadata.of(recording, annotated) or by_person.get(speaker)
        rows.append(row or {})
        if row is None:
            lacking.add(speaker)
    described = pd.DataFrame(rows, columns=metadata.columns, index=cuts.index, dtype=str).fillna("")
    overruled = set(map(plain_name, metadata.columns)) - {"", *RESERVED_COLUMNS}
    cuts = cuts.drop(columns=[name for name in cuts if plain_name(name) in overruled]).assign(**described)
    if PERSON in described:
        cuts["speaker"] = described[PERSON].where(described[PERSON] != "", cuts["speaker"])
    return cuts, sorted(lacking)
