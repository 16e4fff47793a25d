"""The part of `make calibrate` for the other targets: each kind of target and label, at 24 and 100 speakers."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import product

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import SplineTransformer
from sklearn.utils.class_weight import compute_sample_weight

from tests.support.calibration import NARROW
from tests.support.label_simulation import TARGETS, WITHOUT_INFORMATION, LabelCase, label_trial, labelled
from turnprobe.extract.frames import Floats, rng_for

SPEAKERS = (24, 100)
SMALL_BITS, LARGE_BITS = 0.01, 0.1

_WIDE = 384
_TRUE_SPEAKERS = {"hold-shift": 6000, "backchannel": 600, "by frame": 600, "by cut": 4000, "by speaker": 10_000}
_CLOSE_ENOUGH = 0.03
_ROTA = [*product((*WITHOUT_INFORMATION, "identity"), [0.0]), *product(["cue"], (SMALL_BITS, SMALL_BITS, LARGE_BITS))]
_SHAPES = ((NARROW, 5), (NARROW, 82), (NARROW, 5), (_WIDE, 82), (NARROW, 5))  # the layer's columns, and the added

Strengths = dict[tuple[str, str, float], float]


def strength_of(target: str, labels: str, bits: float) -> float:
    """Find how strong the cue must be to add this much, to scikit-learn on a very large corpus."""
    corpus = labelled(LabelCase(target, labels, _TRUE_SPEAKERS[target]), rng_for("truth"))
    kept, given = corpus.target.is_labelled, corpus.layer
    if corpus.target.gives_clock:
        given = np.hstack([given, SplineTransformer().fit_transform(np.log1p(corpus.target.frames.position)[:, None])])
    truth = corpus.target.labels[kept]

    def cross_entropy(*added: Floats) -> float:
        features = np.hstack([given, *added])[kept]
        if labels == "numbers":
            return np.log2(1 - LinearRegression().fit(features, truth).score(features, truth)) / 2
        model = LogisticRegression(solver="newton-cholesky", class_weight="balanced").fit(features, truth)
        weights = compute_sample_weight("balanced", truth)
        return log_loss(truth, model.predict_proba(features), sample_weight=weights) / np.log(2)

    alone, strength = cross_entropy(), 0.2
    while (
        abs((gain := alone - cross_entropy(corpus.added("cue", strength, rng_for("cue")))) / bits - 1) > _CLOSE_ENOUGH
    ):
        strength *= (bits / gain) ** 0.5
    return strength


def cases(corpora: int, strengths: Strengths) -> Iterator[tuple[LabelCase, float, int]]:
    """Yield each corpus's case, its true gain and its number. Of every eight, two have a small gain and one a large."""
    for number, (target, labels), speakers in product(range(corpora), TARGETS, SPEAKERS):
        kind, bits = _ROTA[number % len(_ROTA)]
        if kind == "habit" and target == "by speaker":  # That would be the label itself.
            kind = "identity"
        dims, columns = _SHAPES[number // len(_ROTA) % len(_SHAPES)]
        strength = strengths[target, labels, bits] if bits else 0.0
        yield LabelCase(target, labels, speakers, kind, strength, dims, columns), bits, number


def outcome(case: LabelCase, bits: float, number: int) -> dict:
    return asdict(case) | {"bits": bits, "verdict": label_trial(case, number)[1]["verdict"].item()}


def table(trials: pd.DataFrame) -> list[dict]:
    def rates(cell: pd.DataFrame) -> dict[str, str]:
        def share(verdict: str, among: pd.Series) -> str:
            return f"{(cell['verdict'][among] == verdict).sum()}/{among.sum()}"

        return {
            "False `helps`": share("helps", cell["bits"] == 0),
            "Of those, a speaker cue": share("helps", cell["added"].isin(["identity", "habit"])),
            "False `redundant`": share("redundant", cell["bits"] == SMALL_BITS),
            f"Finds {SMALL_BITS} bits": share("helps", cell["bits"] == SMALL_BITS),
            f"Finds {LARGE_BITS} bits": share("helps", cell["bits"] == LARGE_BITS),
        }

    rows = []
    for speakers, of_size in trials.groupby("speakers"):
        for (target, labels), cell in of_size.groupby(["target", "labels"], sort=False):
            rows.append({"Speakers": speakers, "Target": target, "Labels": labels} | rates(cell))
        rows.append({"Speakers": f"**{speakers}**", "Target": "", "Labels": ""} | rates(of_size))
    return rows
