"""From finished parts to `results/*.csv` and `predictions.parquet`."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from turnprobe.analysis.bootstrap import interval
from turnprobe.analysis.metrics import HIGHER_IS_BETTER, METRICS
from turnprobe.analysis.verdicts import verdict_table
from turnprobe.extract.cache.layout import CONTOUR_COLUMNS, CONTOURS
from turnprobe.extract.frames import FRAME_RATE, MAIN_COLLAR
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.run.files import (
    DETECTOR,
    PREDICTIONS,
    TABLES,
    read_json,
    table_paths,
    write_csv,
    write_json,
)
from turnprobe.pipelines.run.store import Key
from turnprobe.pipelines.study.scoring import Panel
from turnprobe.pipelines.study.study import Study

_PAIR_COLUMNS = ["stream_a", "layer_a", "stream_b", "layer_b", "measure"]
_LABEL_COLUMNS = ("encoder", "layer", "added", "reading", "detector")
_PREDICTED_FILE = "predicted.json"


def publish(study: Study) -> dict[str, pd.DataFrame]:
    """Write every table that the finished parts give, and return them."""
    tables = study.parts.gather(*TABLES)
    if "similarity" in tables:
        tables["similarity"] = tables["similarity"].drop_duplicates(_PAIR_COLUMNS, ignore_index=True)
    if "reconstruction" in tables:
        tables["reconstruction"] = tables["reconstruction"].astype({"window": int})
    if scored := study.parts.holding("frames"):
        curve = tables["curve"]
        bits = curve[(curve["collar"] == MAIN_COLLAR) & (curve["metric"] == "bits")]
        tables["verdicts"] = verdict_table(bits, Panel(study.design).size)
        tables["layers"] = _layer_table(study)
        if study.cache.holds(CONTOURS):
            tables["example"] = _example_cut(study)
    _write_predictions(study, scored)
    _write_detector(study)

    for name, path in table_paths(study.folder).items():
        if name in tables:
            write_csv(path, tables[name])
        else:
            path.unlink(missing_ok=True)
    return tables


def _layer_table(study: Study) -> pd.DataFrame:
    """Compare each layer, alone, with its encoder's best. `fbank` is compared with the best layer of all."""
    draws: dict[tuple[str, str, str], tuple[Key, pd.DataFrame]] = {}
    for key in sorted(study.parts.holding("layer_draws"), key=lambda key: key.columns["detector"]):
        name = (key.columns["encoder"], key.columns["layer"], key.columns["reading"])
        if name not in draws:
            draws[name] = key, study.parts.read(key, "layer_draws")
    rows = []
    for (encoder, layer, reading), (key, own) in draws.items():
        alike = (n for n, (k, _) in draws.items() if all(k.columns[c] == key.columns[c] for c in ("_view", "detector")))
        best = min((n for n in alike if encoder in (n[0], "fbank")), key=lambda n: draws[n][1]["select_bits"].iloc[0])
        names = {"encoder": encoder, "layer": layer, "reading": reading, "detector": key.columns["detector"]}
        for metric in METRICS:
            behind = (draws[best][1][metric] - own[metric]).to_numpy() * (1 if HIGHER_IS_BETTER[metric] else -1) + 0.0
            bounds = interval(behind, own["tail"].iloc[0])
            rows.append(names | {"metric": metric} | bounds | {"best_encoder": best[0], "best_layer": best[1]})
    return pd.DataFrame(rows).rename(columns={"value": "behind_best"})


def _example_cut(study: Study) -> pd.DataFrame:
    """Outline a reported cut of ordinary length, with a pause in it if any has one."""
    cache, design = study.cache, study.design
    cuts = cache.cuts.iloc[np.unique(design.frames.cut[design.reported_rows()])]
    long_pauses = cache.pauses[cache.pauses["end"] - cache.pauses["start"] >= 0.2]
    pausing = cuts[cuts["cut"].isin(long_pauses["cut"])]
    choices = (pausing if len(pausing) else cuts).sort_values("frames", kind="stable")
    cut = choices.iloc[len(choices) // 2]
    outline = pd.DataFrame(
        cache.read(CONTOURS, "0", cut["cut"]).reshape(-1, len(CONTOUR_COLUMNS)), columns=CONTOUR_COLUMNS
    )
    rows_per_frame = len(outline) // cut["frames"]
    labels = design.labels(MAIN_COLLAR)[cache.offsets[cut.name] : cache.offsets[cut.name + 1]]
    time = (np.arange(len(outline)) + 0.5) / (rows_per_frame * FRAME_RATE)
    leading = {"cut": cut["cut"], "speaker": cut["speaker"], "turn_end": round(cut["turn_end"] - cut["start"], 3)}
    return pd.DataFrame(leading | {"time": time, "label": np.repeat(labels, rows_per_frame)}).join(outline)


def _write_detector(study: Study) -> None:
    if keys := study.parts.holding("detector"):
        write_json(study.folder / DETECTOR, json.loads(study.parts.read(keys[0], "detector")["json"].item()))
    else:
        (study.folder / DETECTOR).unlink(missing_ok=True)


def _write_predictions(study: Study, keys: list[Key]) -> None:
    path, record = study.folder / PREDICTIONS, study.parts.folder / _PREDICTED_FILE
    content = {"parts": [key.name for key in keys]}
    if not keys:
        path.unlink(missing_ok=True)
    elif not path.is_file() or read_json(record) != content:
        record.unlink(missing_ok=True)
        tables = (_prediction_rows(study, key, name) for key in keys for name in ("alone", "joint"))
        first = next(tables)
        with replacing(path) as scratch, pq.ParquetWriter(scratch, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        write_json(record, content)


def _prediction_rows(study: Study, key: Key, input_name: str) -> pa.Table:
    def coded(numbers: np.ndarray, names: object) -> pa.DictionaryArray:
        return pa.DictionaryArray.from_arrays(numbers.astype(np.int32), pa.array(list(names), pa.string()))  # type: ignore[call-overload]

    scored, frames, cuts = study.parts.read(key, "frames"), study.design.frames, study.cache.cuts
    rows = scored["row"].to_numpy()
    same = np.zeros(len(rows))
    return pa.table(
        {
            "cut": coded(frames.cut[rows], cuts["cut"]),
            "frame": frames.position[rows].astype(np.int32),
            "speaker": coded(frames.speaker[rows], pd.factorize(cuts["speaker"], sort=True)[1]),
            "label": study.design.labels(MAIN_COLLAR)[rows],
            **{name: coded(same, [key.columns[name]]) for name in _LABEL_COLUMNS},
            "input": coded(same, [input_name]),
            "probability": expit(scored[f"{input_name}_logit"].to_numpy(np.float64)),
            "fires": scored[f"{input_name}_fires"].to_numpy(),
        }
    )
