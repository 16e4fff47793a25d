"""`make calibrate`: how often the verdicts find timing that is not there, and timing that is."""

import argparse
import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import brentq
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import SplineTransformer
from tqdm import tqdm

from tests.support.calibration import SAMPLED, trial
from tests.support.simulation import simulate
from turnprobe.extract.frames import MAIN_COLLAR, rng_for
from turnprobe.probes.design import PROTOCOLS
from turnprobe.probes.targets import DROPPED, collar_labels

PLANTED_BITS = 0.01


def strength_worth(bits: float) -> float:
    """Find, with scikit-learn on one large corpus, the timing that adds this much to layer and clock."""
    corpus = simulate(1500, rng_for("strength"))
    labels = collar_labels(corpus.frames, MAIN_COLLAR)
    kept = labels != DROPPED
    clock = SplineTransformer(n_knots=5, knots="quantile").fit_transform(np.log1p(corpus.frames.position)[:, None])
    weights = 1 / np.bincount(labels[kept])[labels[kept]]

    def cross_entropy(*parts: np.ndarray) -> float:
        features = np.hstack(parts)[kept]
        model = LogisticRegression(solver="newton-cholesky", class_weight="balanced").fit(features, labels[kept])
        return log_loss(labels[kept], model.predict_proba(features), sample_weight=weights) / np.log(2)

    alone = cross_entropy(corpus.layer, clock)

    def shortfall(strength: float) -> float:
        return alone - cross_entropy(corpus.layer, clock, corpus.added("timing", rng_for("timing"), strength)) - bits

    return brentq(shortfall, 0.05, 1.5, xtol=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", type=int, default=200, help="how many to simulate for each row")
    parser.add_argument("--speakers", type=int, nargs="+", default=[12, 40, 200])
    parser.add_argument("--sampled", action="store_true", help="calibrate the sampled streaming reading instead")
    options = parser.parse_args()
    cases = [(speakers, 0.0) for speakers in options.speakers] + [(max(options.speakers), strength_worth(PLANTED_BITS))]
    tasks = [
        delayed(trial)(speakers, number, strength, protocol)
        for number in range(options.corpora)
        for speakers, strength in cases
        for protocol in ([SAMPLED] if options.sampled else PROTOCOLS)
    ]
    found = Parallel(n_jobs=-1, return_as="generator")(tasks)
    trials = pd.DataFrame(tqdm(found, total=len(tasks), mininterval=1 if sys.stderr.isatty() else 60))
    shares = trials.drop(columns="kinds").groupby(["protocol", "planted", "speakers"]).mean()
    print(f"Percent of {options.corpora} corpora each; timing is worth {PLANTED_BITS} bits.")
    print((100 * shares).round(1).to_string(), end="\n\nWith no timing, by what was added:\n")
    untimed = trials[trials["planted"] == "nothing"]
    print(
        (100 * untimed.drop(columns=["planted", "speakers"]).groupby(["protocol", "kinds"]).mean()).round(1).to_string()
    )


if __name__ == "__main__":
    main()
