"""`make calibrate`: how often each verdict is wrong, and how often a planted gain is found. It resumes if stopped."""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path

import pandas as pd
from joblib import Memory, Parallel, delayed
from tqdm import tqdm

from benchmarks import label_calibration as labels
from benchmarks.timing import WORK
from benchmarks.true_gains import Truth, plant
from tests.support.calibration import NARROW, WIDE, Case, trial
from tests.support.label_simulation import TARGETS
from tests.support.simulation import WITHOUT_TIMING
from turnprobe.extract.digests import digest_of, file_digest

PLANTED_BITS = 0.01
CUES = ("linear", "slow", "rise-or-fall", "brief", "shared")
SPEAKERS = (12, 40, 200)

# What is added to each corpus of a cell, in turn: as many with timing as without.
_UNTIMED = (*WITHOUT_TIMING, "noise", "noise")
_ROTA = [kinds for pair in zip(CUES * 2, _UNTIMED, strict=True) for kinds in pair]
# A copy of one layer does tell something to a noisier one.
_NEW_TO_NO_LAYER = [kinds for kinds in WITHOUT_TIMING if "copy" not in kinds]
_SOURCES = ("probes", "analysis", "pipelines/study", "tests/support", "benchmarks")
_TABLE = "table"


def cases(corpora: int, truths: dict[str, Truth]) -> Iterator[tuple[str, Case, int]]:
    """Yield what each corpus is for, its case and its number. Wide cells and further cases get a quarter as many."""
    linear, one_side = truths["linear"].strength, truths["one side"].strength
    for number in range(corpora):
        for dims, sampled, columns, speakers in product((NARROW, WIDE), (False, True), (5, 82), SPEAKERS):
            if dims == NARROW or number % 4 == 0:
                turn = number if dims == NARROW else number // 4 + len(_ROTA) // 2 * sampled
                kinds = _ROTA[turn % len(_ROTA)]
                strength = truths[kinds].strength if kinds in truths else 0.0
                yield _TABLE, Case(kinds, speakers, strength, dims, sampled, columns), number
        if number % 4 == 0:
            untimed = WITHOUT_TIMING[number // 4 % len(WITHOUT_TIMING)]
            further = {
                "No timing, 13 layers, sampled": Case(
                    _NEW_TO_NO_LAYER[number // 4 % len(_NEW_TO_NO_LAYER)], 40, sampled=True, layers=13
                ),
                "No timing, `paper` protocol": Case(untimed, 40, protocol="paper"),
                "A cue to each cut's length": Case("cut", 200),
                "A non-linear function of the layer": Case("function", 200),
                "Timing in a recurring agent only": Case("one side", 60, 2 * one_side),
                "Timing spread over 82 columns, sampled": Case("linear", 200, linear, NARROW, True, 82, spread=True),
            }
            yield from ((purpose, case, number) for purpose, case in further.items())


def outcome(purpose: str, case: Case, number: int, truth: Truth | None) -> dict:
    bits, verdicts = trial(case, number)
    found = {"purpose": purpose, "verdict": verdicts["verdict"].iloc[0], "needed": verdicts["speakers_needed"].iloc[0]}
    found |= {"any helps": (verdicts["verdict"] == "helps").any(), "opening": verdicts["beyond_chance"].any()}
    for row in bits[bits["quantity"].isin(["gain", "gain_corrected"])].itertuples() if truth else ():
        found[f"{row.quantity}, {row.detector}"] = row.low <= getattr(truth, row.quantity) <= row.high
    return asdict(case) | found


def rates(trials: pd.DataFrame) -> dict[str, str]:
    """Return each rate as a count out of the corpora that could have shown it."""
    kinds, timed = trials["kinds"], trials["kinds"].isin(CUES)
    has_speaker_cue = kinds.str.contains("speaker")

    def share(verdict: str, among: pd.Series) -> str:
        return f"{(trials['verdict'][among] == verdict).sum()}/{among.sum()}"

    def covered(quantity: str) -> str:
        return f"{trials[f'{quantity}, logistic'][timed].astype(bool).sum()}/{timed.sum()}"

    return {
        "False `helps`": share("helps", ~timed),
        "False `redundant`": share("redundant", timed),
        "False `shortcut`": share("shortcut", ~has_speaker_cue),
        "Covers gain": covered("gain"),
        "Covers corrected": covered("gain_corrected"),
        **{f"Finds {cue}": share("helps", kinds == cue) for cue in CUES[:4]},
        "Names shortcut": share("shortcut", has_speaker_cue),
        "Noise `redundant`": share("redundant", kinds == "noise"),
    }


def main_table(trials: pd.DataFrame) -> list[dict]:
    rows = []
    for speakers, of_size in trials.groupby("speakers"):
        for (dims, sampled, columns), cell in of_size.groupby(["dims", "sampled", "columns"]):
            names = {"Speakers": speakers, "Layer": dims, "Frames": "sampled" if sampled else "all", "Added": columns}
            rows.append(names | rates(cell))
        rows.append({"Speakers": f"**{speakers}**", "Layer": "", "Frames": "", "Added": ""} | rates(of_size))
    return [*rows, {"Speakers": "**All**", "Layer": "", "Frames": "", "Added": ""} | rates(trials)]


def further_table(trials: pd.DataFrame) -> list[dict]:
    return [
        {"Case": purpose, "Speakers": found["speakers"].iloc[0], "Corpora": len(found)}
        | {f"`{name}`": (found["verdict"] == name).sum() for name in ("helps", "shortcut", "redundant", "inconclusive")}
        | {"Any layer `helps`": found["any helps"].sum(), "The opening names one": found["opening"].sum()}
        for purpose, found in trials.groupby("purpose", sort=False)
    ]


def print_table(rows: list[dict]) -> None:
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(map(str, cells)), "|")
    print()


def of_turn_ends(corpora: int, remembered: Callable, pool: Parallel) -> None:
    cues = (*CUES, "one side")
    truths = dict(zip(cues, pool(delayed(remembered(plant))(cue, PLANTED_BITS) for cue in cues), strict=True))
    task = delayed(remembered(outcome))
    tasks = [task(purpose, case, number, truths.get(case.kinds)) for purpose, case, number in cases(corpora, truths)]
    trials = _trials(pool, tasks, "calibration.csv")
    print_table(main_table(trials[trials["purpose"] == _TABLE]))
    print_table(further_table(trials[trials["purpose"] != _TABLE]))


def of_other_targets(corpora: int, remembered: Callable, pool: Parallel) -> None:
    cues = [(*target, bits) for target in TARGETS for bits in (labels.SMALL_BITS, labels.LARGE_BITS)]
    strengths = dict(zip(cues, pool(delayed(remembered(labels.strength_of))(*cue) for cue in cues), strict=True))
    tasks = [delayed(remembered(labels.outcome))(*case) for case in labels.cases(corpora // 5, strengths)]
    print_table(labels.table(_trials(pool, tasks, "label_calibration.csv")))


def _trials(pool: Parallel, tasks: list, file: str) -> pd.DataFrame:
    trials = pd.DataFrame(tqdm(pool(tasks), total=len(tasks), mininterval=1 if sys.stderr.isatty() else 60))
    trials.to_csv(WORK / file, index=False)
    return trials


def main() -> None:
    parts = {"turn-end": of_turn_ends, "targets": of_other_targets}
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = "for each narrow cell of turn ends. A wide one gets a quarter, and another target's a fifth"
    parser.add_argument("--corpora", type=int, default=200, help=sizes)
    parser.add_argument("--only", choices=parts)
    asked = parser.parse_args()
    code = digest_of([file_digest(path) for folder in _SOURCES for path in sorted(Path(folder).rglob("*.py"))])
    remembered = Memory(WORK / "calibration" / code, verbose=0).cache
    for name in [asked.only] if asked.only else parts:
        parts[name](asked.corpora, remembered, Parallel(n_jobs=-1, return_as="generator", batch_size=1))


if __name__ == "__main__":
    main()
