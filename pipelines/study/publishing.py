"""From a study's finished results to its tables, predictions, detector and manifest."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.analysis.bootstrap import DRAWS
from turnprobe.analysis.layers import LayerScores, behind_best
from turnprobe.analysis.tables import Tables, where
from turnprobe.analysis.verdicts import verdict_table
from turnprobe.analysis.wording import Wording
from turnprobe.extract.cache.layout import CONTOUR_COLUMNS, CONTOURS, TURNS
from turnprobe.extract.errors import StoppedError
from turnprobe.extract.frames import FRAME_RATE
from turnprobe.pipelines.run.files import DETECTOR, MANIFEST, TABLES, json_bytes, read_note
from turnprobe.pipelines.run.manifest import cache_section, place_of_run, update_manifest, versions
from turnprobe.pipelines.run.outputs import withdraw_report, write_tables
from turnprobe.pipelines.run.ownership import OwnFiles
from turnprobe.pipelines.run.store import METHOD_VERSION, Store, all_inputs
from turnprobe.pipelines.study import similarity
from turnprobe.pipelines.study.comparisons import comparison_table
from turnprobe.pipelines.study.predictions import write_predictions
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Study
from turnprobe.probes import design, reconstruction


def publish(study: Study, store: Store, folder: Path, seconds: dict[str, float] | None = None) -> Tables:
    """Write every table that the finished results give, in place of all else, and return them."""
    made_from, files = all_inputs(store.finished()), OwnFiles(folder)
    if replaced := Study(study.run, study.settings, study.metadata).state.replaced(made_from):
        raise StoppedError(f"{study.run} changed its {replaced[0]} while this command ran. Run it again.")
    tables = _tables(study, store)

    if store.stale():
        withdraw_report(files)
    write_predictions(study, store, files)
    if endpoints := store.holding("detector"):
        detector = store.document(endpoints[0], "detector") | {"made_from": endpoints[0].made_from}
        files.write(DETECTOR, json_bytes(detector))
    else:
        files.remove([DETECTOR])
    write_tables(files, TURNS, tables)
    earlier_seconds = read_note(folder / MANIFEST).get("probe", {}).get("seconds", {})
    update_manifest(
        folder,
        extract=cache_section(study.cache, study.state.cuts),
        probe=probe_section(study) | {"seconds": earlier_seconds | (seconds or {})},
        asr=None,
        last_settings=None,
        run=place_of_run(study.run, folder),
        made_from=made_from,
    )
    store.tidy()
    return tables


def _tables(study: Study, store: Store) -> Tables:
    tables = store.gather(*TABLES)
    if "similarity" in tables:
        tables["similarity"] = similarity.in_order(study, tables["similarity"])
    if "reconstruction" in tables:
        tables["reconstruction"] = tables["reconstruction"].astype({"window": int})
    if store.holding("frames"):
        bits, scored = where(tables["curve"], collar=study.design.collar, metric="bits"), ScoredFrames(study.design)
        tables["verdicts"] = verdict_table(bits, scored.speakers, scored.bootstrap.size)
        tables["layers"] = behind_best(_layer_scores(store))
        if len(comparisons := comparison_table(study, store)):
            tables["comparisons"] = comparisons
        if study.settings.predicted.is_default and study.cache.holds(CONTOURS):
            tables["example"] = _example_cut(study)
    return tables


def _layer_scores(store: Store) -> list[LayerScores]:
    """Return each layer's scores by the logistic detector, or by the MLP where only that was run."""
    layers: dict[tuple[str, ...], LayerScores] = {}
    for record in sorted(store.holding("layer_draws"), key=lambda record: record.key.columns["detector"]):
        encoder, layer, reading, detector = (record.key.columns[c] for c in ("encoder", "layer", "reading", "detector"))
        if (encoder, layer, frames := record.key.details["reading"]) not in layers:
            draws = store.table(record, "layer_draws")
            layers[encoder, layer, frames] = LayerScores(encoder, layer, reading, detector, frames, draws)
    return list(layers.values())


def _example_cut(study: Study) -> pd.DataFrame:
    """Outline a reported cut of ordinary length, with a pause in it if any has one."""
    cache, frames = study.cache, study.design.frames
    cuts = study.state.cuts.iloc[np.unique(frames.cut[study.design.reported_rows()])].dropna(subset="turn_end")
    long_pauses = cache.pauses[cache.pauses["end"] - cache.pauses["start"] >= 0.2]
    pausing = cuts[cuts["cut"].isin(long_pauses["cut"])]
    choices = (pausing if len(pausing) else cuts).sort_values("frames", kind="stable")
    cut = choices.iloc[len(choices) // 2]
    contours = cache.read(CONTOURS, "0", cut["cut"]).reshape(-1, len(CONTOUR_COLUMNS))
    rows_per_frame = len(contours) // cut["frames"]
    labels = study.design.labels()[cache.offsets[cut.name] : cache.offsets[cut.name + 1]]
    time = (np.arange(len(contours)) + 0.5) / (rows_per_frame * FRAME_RATE)
    leading = {"cut": cut["cut"], "speaker": cut["speaker"], "turn_end": round(cut["turn_end"] - cut["start"], 3)}
    outline = pd.DataFrame(leading | {"time": time, "label": np.repeat(labels, rows_per_frame)})
    return outline.join(pd.DataFrame(contours, columns=CONTOUR_COLUMNS))


def wording_of(study: Study) -> Wording:
    target, predicted = study.design.target, study.settings.predicted
    return Wording(
        predicted.source,
        predicted.kind,
        target.meaning.subject,
        target.meaning.unit,
        list(target.meaning.classes),
        list(target.meaning.notes),
        target.control.name,
        study.design.collar,
        target.gives_clock,
        study.design.class_counts()[study.design.usable].sum(axis=0).tolist(),
    )


def probe_section(study: Study) -> dict[str, Any]:
    speakers, scored = pd.factorize(study.state.cuts["speaker"], sort=True)[1], ScoredFrames(study.design)
    return {
        "method": METHOD_VERSION,
        "target": asdict(wording_of(study)),
        "protocol": study.settings.protocol,
        "seed": study.settings.seed,
        "given": list(study.settings.given),
        "usable_speakers": int(study.design.usable.sum()),
        "reported_speakers": scored.speakers,
        "resampled_units": scored.bootstrap.size,
        "recurring_roles": sorted(set(study.state.roles) - {""}),
        "roles_counted_once": scored.counts_roles_once,
        "bootstrap_draws": DRAWS,
        "interval_tail": scored.bootstrap.tail,
        "shifts": design.SHIFTS,
        "most_fit_frames": {
            "detectors": design.MOST_FIT_FRAMES,
            "reconstruction": reconstruction.MOST_FIT_FRAMES,
            "similarity": similarity.MOST_FIT_FRAMES,
        },
        "most_closely_scored_frames": design.MOST_CLOSELY_SCORED_FRAMES // study.design.target.outputs,
        "audit": study.state.audit.summary(study.prefixes) if study.state.audit else None,
        "versions": versions("numpy", "scipy", "scikit-learn", "dask"),
        "splits": [
            {role: list(speakers[has_role]) for role, has_role in vars(split).items()} for split in study.design.splits
        ],
    }
