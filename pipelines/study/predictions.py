"""`predictions.parquet`: what each detector of the curve said at each reported frame."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from turnprobe.extract.digests import digest_of
from turnprobe.extract.frames import MAIN_COLLAR
from turnprobe.pipelines.run.files import PREDICTIONS
from turnprobe.pipelines.run.ownership import OwnFiles
from turnprobe.pipelines.run.store import Record, Store
from turnprobe.pipelines.study.study import Study

_LABEL_COLUMNS = ("encoder", "layer", "added", "reading", "detector")
_MADE_FROM = b"turnprobe.made_from"


def write_predictions(study: Study, store: Store, files: OwnFiles) -> None:
    """The file names the results that it holds, and is written again only when those change."""
    if not (records := store.holding("frames")):
        files.remove([PREDICTIONS])
        return
    made_from = digest_of([(record.name, record.files) for record in records]).encode()
    if files.is_own(PREDICTIONS) and _made_from(files) == made_from:
        return
    tables = (_rows(study, store, record, name) for record in records for name in ("alone", "joint"))
    first = next(tables)
    schema = first.schema.with_metadata({_MADE_FROM: made_from})
    with files.writing(PREDICTIONS) as scratch, pq.ParquetWriter(scratch, schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _made_from(files: OwnFiles) -> bytes | None:
    try:
        return (pq.read_schema(files.folder / PREDICTIONS).metadata or {}).get(_MADE_FROM)
    except pa.ArrowInvalid:
        return None


def _coded(numbers: np.ndarray, names: Iterable[str]) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(numbers.astype(np.int32), pa.array(list(names), pa.string()))


def _rows(study: Study, store: Store, record: Record, input_name: str) -> pa.Table:
    scored, frames, cuts = store.table(record, "frames"), study.design.frames, study.state.cuts
    rows = scored["row"].to_numpy()
    same = np.zeros(len(rows))
    return pa.table(
        {
            "cut": _coded(frames.cut[rows], cuts["cut"]),
            "frame": frames.position[rows].astype(np.int32),
            "speaker": _coded(frames.speaker[rows], pd.factorize(cuts["speaker"], sort=True)[1]),
            "label": study.design.labels(MAIN_COLLAR)[rows],
            **{name: _coded(same, [record.key.columns[name]]) for name in _LABEL_COLUMNS},
            "input": _coded(same, [input_name]),
            "probability": expit(scored[f"{input_name}_logit"].to_numpy(np.float64)),
            "fires": scored[f"{input_name}_fires"].to_numpy(),
        }
    )
