"""`probe` against plain scikit-learn on the same cache, protocol and cores: fbank and whisper-tiny's last layer."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

from benchmarks import plain_study
from benchmarks.plain_study import PlainSplit
from benchmarks.timing import WORK, Race, corpus, timed
from turnprobe import pipelines
from turnprobe.analysis.metrics import METRICS
from turnprobe.analysis.tables import where
from turnprobe.extract.frames import rng_for
from turnprobe.pipelines.experiments import curve, features
from turnprobe.pipelines.request import Request
from turnprobe.pipelines.scheduling import scheduler_for
from turnprobe.pipelines.scoring import Panel
from turnprobe.pipelines.sources import Source
from turnprobe.pipelines.study import Study
from turnprobe.probes.labels import AFTER, DROPPED, MAIN_COLLAR

CUTS = int(os.environ.get("BENCH_CUTS", 300))
LAYERS = (Source.of_layer("fbank", "0"), Source.of_layer("whisper-tiny", "4"))
PLAIN = "scikit-learn loops"


def races() -> Iterator[Race]:
    run = WORK / f"probing-{CUTS}"
    pipelines.extract(corpus(), run, "openai/whisper-tiny", layers=4, limit=CUTS, overwrite=True)
    with tempfile.TemporaryDirectory() as scratch, Parallel(n_jobs=-1) as pool:
        study = Study(run.absolute(), Path(scratch) / "parts", seed=0, protocol="strict")
        plain = _PlainStudy(study, pool)

        curve_seconds, theirs = timed(lambda: [plain.family(layer, "logistic", MAIN_COLLAR) for layer in LAYERS])
        seconds = _our_part(study, curve.plan, detectors="logistic", collars=MAIN_COLLAR)
        ours = where(study.parts.gather("curve")["curve"], metric="bits", quantity="joint")["value"]
        gap = np.abs(ours - [own[1, 0] for own in theirs]).max()
        yield Race("curve", PLAIN, curve_seconds, seconds, 5, f"{CUTS} cuts; joint bits differ by {gap:.0e}")

        scan_seconds, theirs = timed(partial(plain.scan, MAIN_COLLAR))
        seconds = _our_part(study, features.plan, collars=MAIN_COLLAR)
        ours = where(study.parts.gather("features")["features"], metric="bits", quantity="joint")["value"]
        gap = np.abs(ours - theirs[1::6, 0]).max()
        yield Race("feature scan", PLAIN, scan_seconds, seconds, 20, f"joint bits differ by {gap:.0e}")

        yield _bootstrap_race(study)

        rest_seconds, _ = timed(plain.the_rest)
        seconds, _ = timed(lambda: pipelines.probe(run, out=Path(scratch) / "whole"))
        note = "theirs without intervals, selection, similarity or report"
        yield Race("whole default study", PLAIN, curve_seconds + scan_seconds + rest_seconds, seconds, 5, note)


def _our_part(study: Study, plan: Callable, detectors: str | None = None, collars: str | None = None) -> float:
    request = Request.read(study.cache, None, None, None, detectors, collars, None)
    with scheduler_for(None, None) as scheduler:
        return timed(lambda: scheduler.run("benchmark", plan(study, request)))[0]


class _PlainStudy:
    def __init__(self, study: Study, pool: Parallel) -> None:
        self.study, self.design, self.pool = study, study.design, pool
        self.bank = Source.parse(study.cache, "prosody")
        self.added = self.bank.read(study.cache)
        pool(delayed(plain_study.balanced_bits)(np.arange(2), np.full(2, 0.5)) for _ in range(16))  # starts the workers

    def _over_splits(self, layer: Source, collar: str, method: Callable, *arguments: object) -> np.ndarray:
        states = layer.read(self.study.cache)

        def one_split(design, split, states, added):
            return method(PlainSplit(design, split, states, added), *arguments)

        found = self.pool(delayed(one_split)(self.design, split, states, self.added) for split in self.design.splits)
        return plain_study.scores(self.design, collar, found)

    def family(self, layer: Source, detector: str, collar: str) -> np.ndarray:
        return self._over_splits(layer, collar, PlainSplit.family, detector, collar)

    def scan(self, collar: str) -> np.ndarray:
        columns = list(self.bank.features(self.study.cache).values())
        return self._over_splits(LAYERS[-1], collar, PlainSplit.scan, collar, columns)

    def the_rest(self) -> None:
        for layer in LAYERS:
            self.family(layer, "mlp", MAIN_COLLAR)
            for collar in ("5", "15", AFTER):
                self.family(layer, "logistic", collar)
        self.scan(AFTER)
        self.pool(
            delayed(plain_study.reconstruct)(self.design, layer.read(self.study.cache), self.added[:, ::2], window)
            for layer, window in ((LAYERS[1], 11), (LAYERS[1], 5), (LAYERS[0], 5))
        )


def _bootstrap_race(study: Study) -> Race:
    """All three metrics of one detector, over the same 1,000 speaker draws, on one core."""
    panel = Panel(study.design)
    labels = study.design.labels(MAIN_COLLAR)[panel.rows]
    logits = (rng_for("logits").normal(size=len(labels)) + 2 * labels - 1).astype(np.float32)
    fires, probabilities = logits > -0.3, 1 / (1 + np.exp(-logits.astype(np.float64)))
    rows_of = [np.flatnonzero((panel.speakers == speaker) & (labels != DROPPED)) for speaker in range(panel.size)]

    def loop() -> list[tuple[float, float, float]]:
        found = []
        for counts in panel.draws:
            rows = np.concatenate([rows_of[speaker] for speaker in np.repeat(range(panel.size), counts.astype(int))])
            bits = plain_study.balanced_bits(labels[rows], probabilities[rows])
            found.append((bits, roc_auc_score(labels[rows], logits[rows]), fires[rows][labels[rows] == 0].mean()))
        return found

    their_seconds, theirs = timed(loop)
    our_seconds, ours = timed(lambda: [panel.scorer(MAIN_COLLAR).score(metric, logits, fires) for metric in METRICS])
    gap = np.abs(np.transpose(ours) - theirs).max()
    return Race("bootstrap", PLAIN, their_seconds, our_seconds, 100, f"draws differ by {gap:.0e}")
