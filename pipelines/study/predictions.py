"""`predictions.parquet`: what each detector of the curve said at each reported frame."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit, softmax

from turnprobe.extract.digests import digest_of
from turnprobe.pipelines.run.files import PREDICTIONS
from turnprobe.pipelines.run.ownership import OwnFiles
from turnprobe.pipelines.run.store import Record, Store
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.targets.target import Target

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
    scored, target, cuts = store.table(record, "frames"), study.design.target, study.state.cuts
    rows, frames = scored["row"].to_numpy(), target.frames
    rows = rows if target.rows is None else np.searchsorted(target.rows, rows)
    same, logits = np.zeros(len(rows)), scored.filter(like=f"{input_name}_logit").to_numpy(np.float64)
    labels, answers = _labels_and_answers(target, target.labels[rows], logits, scored[f"{input_name}_fires"].to_numpy())
    return pa.table(
        {
            "cut": _coded(frames.cut[rows], cuts["cut"]),
            "frame": frames.position[rows].astype(np.int32),
            "speaker": _coded(frames.speaker[rows], pd.factorize(cuts["speaker"], sort=True)[1]),
            "label": labels,
            **{name: _coded(same, [record.key.columns[name]]) for name in _LABEL_COLUMNS},
            "input": _coded(same, [input_name]),
            **answers,
        }
    )


def _labels_and_answers(target: Target, labels: np.ndarray, logits: np.ndarray, fires: np.ndarray) -> tuple[Any, dict]:
    classes, (mean, deviation) = target.meaning.classes, target.mean_and_deviation
    if not classes:
        return mean + deviation * labels.astype(np.float64), {"prediction": mean + deviation * logits[:, 0]}
    if len(classes) == 2:
        return labels, {"probability": expit(logits[:, 0]), "fires": fires}
    chances = softmax(logits, axis=1)
    answers = {"probability": chances[np.arange(len(labels)), labels], "prediction": _coded(chances.argmax(1), classes)}
    return _coded(labels, classes), answers | {f"p_{name}": chances[:, n] for n, name in enumerate(classes)}
