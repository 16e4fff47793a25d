"""From the text of a user's labels to classes or numbers, with a note of each decision."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import DROPPED, Labels
from turnprobe.probes.splits import QUARTERS

AUTO, CLASSES, NUMBERS = KINDS = ("auto", "classes", "numbers")

_MOST_CLASSES = 100
_MOST_WHOLE_NUMBERS_AS_CLASSES = 10
_FEWEST_IN_A_CLASS = 10
_MOSTLY = 0.9
_EMPTY = ("", "na", "n/a", "#n/a", "<na>", "nan", "null")
_NEGATIVES = ("0", "false", "no", "n", "none", "other")
_MOST_NAMED = 5


@dataclass(frozen=True)
class Coded:
    labels: Labels  # standardised, if numbers
    classes: tuple[str, ...]
    notes: list[str]
    mean_and_deviation: tuple[float, float] = (0.0, 1.0)


def is_empty(texts: pd.Series) -> pd.Series:
    """In a tier of syllables "na" is a label, so only the forms that programs write count."""
    return texts.str.strip().str.casefold().isin(_EMPTY) & ~texts.isin(["na", "Na", "Nan"])


def coded(texts: pd.Series, speakers: pd.Series, kind: str, subject: str) -> Coded:
    """Each has a value for every labelled thing, and no text is empty."""
    texts = texts.str.split().str.join(" ")
    numbers = pd.to_numeric(texts.str.replace("−", "-").str.replace(",", "."), errors="coerce").astype(float)
    numbers, notes = numbers.where(np.isfinite(numbers)), list[str]()
    distinct, odd = numbers.nunique(), texts[numbers.isna()]
    is_graded = distinct > _MOST_WHOLE_NUMBERS_AS_CLASSES or (distinct > 2 and (numbers.dropna() % 1 != 0).any())
    if kind == NUMBERS or (kind == AUTO and is_graded and len(odd) <= (1 - _MOSTLY) * len(texts)):
        if len(odd):
            raise UserError(
                f"{subject} has labels that are not numbers: {named(odd.unique())}. Mend or empty those, or pass "
                "--kind classes."
            )
        _refuse_thousands(texts, subject)
        if distinct < 2:
            raise UserError(f"{subject} is always {texts.iloc[0]}. There is nothing to predict.")
        reason = "--kind says so" if kind == NUMBERS else f"they take {distinct:,} numeric values"
        remedy = "" if kind == NUMBERS else " --kind classes overrules this."
        mean, deviation = float(numbers.mean()), float(numbers.std(ddof=0))
        standardised = ((numbers - mean) / deviation).to_numpy(np.float32)
        return Coded(standardised, (), [f"The labels are taken as numbers, as {reason}.{remedy}"], (mean, deviation))

    if odd.empty:
        texts = texts.groupby(numbers).transform("first")  # 1 and 1.0
        reason = f"they are only {distinct} distinct numbers"
        if distinct > 2:
            reason += ". --kind numbers overrules this"
    else:
        texts, reason = _in_one_case(texts, notes), "they are text"
    classes = _common_classes(texts, speakers, subject, notes)
    if odd.empty:
        classes.sort(key=numbers.groupby(texts).first().get)
    elif len(classes) == 2:
        classes.sort(key=lambda name: (name.casefold() not in _NEGATIVES, -(texts == name).sum()))
    notes.insert(0, f"The labels are taken as classes, as {'--kind says so' if kind == CLASSES else reason}.")
    labels = texts.map({name: number for number, name in enumerate(classes)}).fillna(DROPPED)
    return Coded(labels.to_numpy(np.int8), tuple(classes), notes)


def named(names: "pd.Index | np.ndarray | list[str]") -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(str, names[:_MOST_NAMED])) + more


def _refuse_thousands(texts: pd.Series, subject: str) -> None:
    with_comma = texts[texts.str.contains(",")]
    may_be_thousands = with_comma.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all()
    if len(with_comma) and (may_be_thousands or texts.str.contains(".", regex=False).any()):
        raise UserError(
            f"In {subject}, the comma of {with_comma.iloc[0]} may mark thousands or decimals. Write all numbers with "
            "a decimal point and nothing else."
        )


def _in_one_case(texts: pd.Series, notes: list[str]) -> pd.Series:
    """Short labels keep their case, which tells the phones of SAMPA apart."""
    spellings = texts.value_counts().index.to_series()
    words = spellings[spellings.str.contains(r"[^\W\d_]{3}|^(?i:no)$")]
    commonest = words.groupby(words.str.casefold()).transform("first")
    if len(changed := commonest[commonest != words]):
        notes.append(f"Letter case is ignored: {named([f'{old} is {new}' for old, new in changed.items()])}.")
    return texts.replace(changed.to_dict())


def _common_classes(texts: pd.Series, speakers: pd.Series, subject: str, notes: list[str]) -> list[str]:
    """A class must reach every quarter of the speakers."""
    sizes = speakers.groupby(texts).agg(["size", "nunique"])
    is_common = (sizes["size"] >= _FEWEST_IN_A_CLASS) & (sizes["nunique"] >= QUARTERS)
    rule = f"A class needs {_FEWEST_IN_A_CLASS} labels, by {QUARTERS} speakers."
    rare = sizes[~is_common].sort_values("size", ascending=False, kind="stable")["size"]
    listed = named([f"{name} ({size:,})" for name, size in rare.items()])
    if is_common.sum() < 2:
        others = f" Too rare: {listed}." if len(rare) else ""
        raise UserError(f"{subject} has under two classes that can be probed. {rule}{others}")
    if is_common.sum() > _MOST_CLASSES:
        raise UserError(f"{subject} has {is_common.sum():,} classes. Merge them into at most {_MOST_CLASSES}.")
    if len(rare):
        notes.append(f"Classes left out as too rare: {len(rare):,}, namely {listed}. {rule}")
    return list(sizes.index[is_common])
