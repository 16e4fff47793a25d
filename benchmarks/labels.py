"""The curve for a label by cut, against a scikit-learn script on the same cache, splits and cores.

The script tunes `C` for the layer alone and for joint, and starts each control from the layer's fit. It does not reduce
the added stream or tune its penalty, and computes no intervals.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler

from benchmarks.probing import our_part
from benchmarks.timing import WORK, Race, corpus, timed
from tests.support.plain_study import PENALTY_GRID, TOLERANCE, balanced_bits
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract import Cache
from turnprobe.extract.frames import Floats
from turnprobe.pipelines.run.predicted import Predicted
from turnprobe.pipelines.run.state import RunState
from turnprobe.pipelines.run.store import Store
from turnprobe.pipelines.study.study import Settings, Study
from turnprobe.probes.design import Design
from turnprobe.probes.splits import Split

ENCODER = "whisper-tiny"


def races() -> Iterator[Race]:
    for name, column in (("emotion", "emotion"), ("intonation", "contour")):
        if (clips := corpus().with_name(name)).is_dir():
            pipelines.extract(clips, WORK / name, f"openai/{ENCODER}", task="utterances")
            yield race(WORK / name, column)


def race(run: Path, column: str) -> Race:
    cache = Cache.open(run)
    study = Study(run.absolute(), Settings(predicted=Predicted.read(RunState(cache), f"column:{column}")))
    design = study.design

    def pooled(stream: str, layer: str) -> Floats:
        means = np.add.reduceat(cache.read_layer(stream, layer), cache.offsets[:-1]) / np.diff(cache.offsets)[:, None]
        return means[design.frames.cut].astype(np.float32)

    def script() -> list[float]:
        added, labels, bits = pooled("prosody", "0"), design.labels()[design.reported_rows()], []
        for states in (pooled(ENCODER, layer) for layer in cache.layers(ENCODER)):
            by_split = pool(delayed(_family)(design, split, states, added) for split in design.splits)
            bits.append(balanced_bits(labels, np.vstack([members[0] for members in by_split])))
        return bits

    with tempfile.TemporaryDirectory() as scratch, Parallel(n_jobs=-1, max_nbytes=None) as pool:
        pool(delayed(balanced_bits)(np.arange(2), np.full(2, 0.5)) for _ in range(16))  # starts the workers
        their_seconds, theirs = timed(script)
        store = Store(Path(scratch), study.state, {})
        seconds = our_part(study, store, "curve", detectors="logistic", encoders=ENCODER)
        ours = where(store.gather("curve")["curve"], metric="bits", quantity="alone")["value"]
    note = f"alone bits differ by {np.abs(ours - theirs).max():.0e}"
    return Race(f"curve of {column}, {len(design.labels())} cuts", "scikit-learn", their_seconds, seconds, 5, note)


def _family(design: Design, split: Split, states: Floats, added: Floats) -> list[Floats]:
    """Return the reported probabilities of alone, joint and each control."""
    fit, report, labels = design.rows_of(split.fit), design.rows_of(split.report), design.labels()
    states, added = (StandardScaler().fit(values[fit]).transform(values) for values in (states, added))
    speakers = design.frames.speaker
    means = np.array([added[speakers == speaker].mean(axis=0) for speaker in speakers])
    inputs = [states, *(np.hstack([states, block]) for block in (added, *(added[n] for n in design.shifts), means))]
    folds = list(GroupKFold(4).split(fit, groups=speakers[fit]))

    def tuned(features: Floats) -> float:
        search = LogisticRegressionCV(
            Cs=PENALTY_GRID,
            cv=folds,
            scoring=lambda model, rows, truth: -balanced_bits(truth, model.predict_proba(rows)),
            class_weight="balanced",
            max_iter=1000,
            refit=False,
            l1_ratios=(0,),
            use_legacy_attributes=False,
        )
        return PENALTY_GRID[search.fit(features[fit], labels[fit]).scores_.mean(axis=0).argmax()]

    penalties, models = [tuned(states), *[tuned(inputs[1])] * (len(inputs) - 1)], []
    for features, penalty in zip(inputs, penalties, strict=True):
        model = LogisticRegression(C=penalty, class_weight="balanced", tol=TOLERANCE, max_iter=20_000, warm_start=True)
        if models:
            model.coef_ = np.pad(models[0].coef_, ((0, 0), (0, added.shape[1])))
            model.intercept_ = models[0].intercept_.copy()
        models.append(model.fit(features[fit], labels[fit]))
    return [model.predict_proba(features[report]) for model, features in zip(models, inputs, strict=True)]
