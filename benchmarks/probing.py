"""`probe` against plain scikit-learn on the same cache, protocol and cores: fbank and a layer of whisper-tiny."""

import importlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks.timing import WORK, Race, corpus, timed
from tests.support import plain_study
from tests.support.plain_study import PlainSplit
from turnprobe import pipelines
from turnprobe.analysis.tables import where
from turnprobe.extract.frames import DROPPED, Floats, rng_for
from turnprobe.pipelines.compute.jobs import scheduler_for
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.store import Store
from turnprobe.pipelines.study import making
from turnprobe.pipelines.study.request import Request
from turnprobe.pipelines.study.scoring import ScoredFrames
from turnprobe.pipelines.study.study import Study
from turnprobe.probes.targets.turn_ends import AFTER, MAIN_COLLAR

PLAIN = "scikit-learn loops"


def races() -> Iterator[Race]:
    yield from _races(cuts=300, layer="2")
    yield from _races(cuts=1200, layer="2")


def _races(cuts: int, layer: str) -> Iterator[Race]:
    run = WORK / f"probing-{cuts}"
    taken = pipelines.extract(corpus(), run, "openai/whisper-tiny", layers=layer, limit=cuts, overwrite=True)
    size = f"{len(taken)} cuts, layer {layer}"
    with tempfile.TemporaryDirectory() as scratch, Parallel(n_jobs=-1) as pool:
        study = Study(run.absolute())
        store = Store(Path(scratch), study.state, {})
        plain = _PlainStudy(study, pool, [Source.of_layer("fbank", "0"), Source.of_layer("whisper-tiny", layer)])

        def gap(table: str, theirs: object) -> str:
            ours = where(store.gather(table)[table], metric="bits", quantity="joint")["value"]
            return f"joint bits differ by {np.abs(ours - theirs).max():.0e}"

        curve_seconds, theirs = timed(
            lambda: [plain.family(source, "logistic", MAIN_COLLAR) for source in plain.layers]
        )
        seconds = our_part(study, store, "curve", detectors="logistic", collars=MAIN_COLLAR)
        joint_bits = [scores[1, 0] for scores in theirs]
        yield Race(f"curve, {size}", PLAIN, curve_seconds, seconds, 5, gap("curve", joint_bits))

        scan_seconds, theirs = timed(partial(plain.scan, MAIN_COLLAR))
        seconds = our_part(study, store, "features", collars=MAIN_COLLAR)
        yield Race(f"feature scan, {size}", PLAIN, scan_seconds, seconds, 20, gap("features", theirs[1::6, 0]))

        yield _bootstrap_race(study, size)
        rest_seconds, _ = timed(plain.the_rest)
        seconds, _ = timed(lambda: pipelines.probe(run, out=Path(scratch) / "whole"))
        note = "theirs without baselines, selection, similarity or report"
        yield Race(
            f"whole study, {size}",
            PLAIN,
            curve_seconds + scan_seconds + rest_seconds,
            seconds,
            10 if cuts > 1000 else 5,
            note,
        )


def our_part(study: Study, store: Store, part: str, **options: str) -> float:
    importlib.import_module("statsmodels.stats.multitest")  # as the baseline's workers have their imports behind them
    request = Request.read(study, **options)
    with scheduler_for(None, None, study.run) as scheduler:
        return timed(lambda: making.make(study, store, scheduler, part, making.wanted(study, request, [part])))[0]


class _PlainStudy:
    def __init__(self, study: Study, pool: Parallel, layers: list[Source]) -> None:
        self.study, self.design, self.pool, self.layers = study, study.design, pool, layers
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
        return self._over_splits(self.layers[-1], collar, PlainSplit.scan, collar, columns)

    def the_rest(self) -> None:
        for layer in self.layers:
            self.family(layer, "mlp", MAIN_COLLAR)
            for collar in ("5", "15", AFTER):
                self.family(layer, "logistic", collar)
        self.scan(AFTER)
        self.pool(
            delayed(plain_study.reconstruct)(self.design, layer.read(self.study.cache), self.added[:, ::2], window)
            for layer, window in ((self.layers[1], 11), (self.layers[1], 5), (self.layers[0], 5))
        )


def _bootstrap_race(study: Study, size: str) -> Race:
    """All three metrics of one detector, over the same 1,000 speaker draws, on one core."""
    scored = ScoredFrames(study.design)
    bootstrap = scored.bootstrap
    labels = scored.labels()
    logits = (rng_for("logits").normal(size=len(labels)) + 2 * labels - 1).astype(np.float32)
    fires, probabilities = logits > -0.3, 1 / (1 + np.exp(-logits.astype(np.float64)))

    def loop() -> Floats:
        """Sums by speaker for the means, and one sort for the AUC."""
        draws, speakers = bootstrap.draws, bootstrap.speakers

        def mean(values: Floats, label: int) -> Floats:
            rows = labels == label
            sums, counts = (np.bincount(speakers[rows], v, bootstrap.size) for v in (values[rows], None))
            return draws @ sums / (draws @ counts)

        bits = (mean(-np.log2(probabilities), 1) + mean(-np.log2(1 - probabilities), 0)) / 2
        order = np.argsort(logits)
        order = order[labels[order] != DROPPED]
        in_order, is_positive, aucs = speakers[order], labels[order] == 1, []
        for counts in draws:
            weights = counts[in_order]
            positives, negatives = weights * is_positive, weights * ~is_positive
            aucs.append(positives @ np.cumsum(negatives) / positives.sum() / negatives.sum())
        return np.transpose([bits, aucs, mean(fires, 0)])

    their_seconds, theirs = timed(loop)
    our_seconds, ours = timed(
        lambda: [bootstrap.scorer(labels).score(metric, logits, fires) for metric in scored.metrics]
    )
    gap = np.abs(np.transpose(ours) - theirs).max()
    return Race(f"bootstrap, {size}", "numpy", their_seconds, our_seconds, 2, f"draws differ by {gap:.0e}")
