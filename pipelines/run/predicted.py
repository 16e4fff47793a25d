"""`--predict`: from its text to a target, its folder, and the inputs that it is made from."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from turnprobe.extract.cache.layout import SEGMENTS_FILE, TURNS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.descriptions import RESERVED_COLUMNS
from turnprobe.extract.corpus.label_matching import labels_of_cuts, spans_in_cuts
from turnprobe.extract.corpus.naming import safe_name
from turnprobe.extract.corpus.rows import plain_name
from turnprobe.extract.corpus.turns import TurnRules
from turnprobe.extract.digests import digest_of
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.options import PathLike, as_path, require_choice
from turnprobe.pipelines.run.files import TARGETS
from turnprobe.pipelines.run.given_labels import TIER, read_given_labels
from turnprobe.pipelines.run.state import PAUSES, SEGMENTS, RunState, column_input, labels_input
from turnprobe.probes.layout import Frames
from turnprobe.probes.targets import annotated
from turnprobe.probes.targets.conversation import NAMED_TARGETS, Conversation
from turnprobe.probes.targets.kinds import AUTO, KINDS, is_empty, named
from turnprobe.probes.targets.target import Target
from turnprobe.probes.targets.turn_ends import TURN_END

_COLUMN = "column:"
_FORMS = f"{', '.join(NAMED_TARGETS)}, column:NAME, tier:NAME or a CSV file"


@dataclass(frozen=True)
class Predicted:
    source: str = TURN_END  # as `--predict` takes it, with a file as its whole path
    kind: str = AUTO
    table: pd.DataFrame | None = field(default=None, compare=False, repr=False)  # of a file or a tier

    @classmethod
    def read(cls, state: RunState, text: PathLike | None, kind: str = AUTO) -> "Predicted":
        require_choice("kind", kind, KINDS)
        source, cache = source_of(text), state.cache
        if source in NAMED_TARGETS:
            if cache.task != TURNS:
                raise UserError(
                    f"{cache.run} holds utterances, which have no turns. Say what to probe with --predict: "
                    f"{_column_forms(state)}tier:NAME or a CSV file."
                )
            if kind != AUTO:
                raise UserError(f"--kind is for labels of your own, and {source} has two classes. Leave it out.")
            return cls(source)
        if source.startswith(_COLUMN):
            return cls(_COLUMN + _column_named(state, source.removeprefix(_COLUMN)), kind)
        if (table := read_given_labels(cache, source)) is None:
            if source.startswith(TIER):
                raise UserError(
                    f"The tiers are in the corpus of {cache.run}, which has moved. Repeat `turnprobe extract` with its "
                    "new place."
                )
            raise UserError(f"--predict cannot be {str(text)!r}, as there is no such file. Give {_FORMS}.")
        return cls(source, kind, table)

    @property
    def is_default(self) -> bool:
        return self.source == TURN_END

    @property
    def name(self) -> str:
        return _name_of(self.source)

    @property
    def given_labels(self) -> dict[str, pd.DataFrame]:
        return {} if self.table is None else {self.source: self.table}

    def options(self) -> dict[str, str]:
        """Return the settings that its results are kept under. A file may move."""
        label = Path(self.source).name if Path(self.source).is_absolute() else self.source
        return {} if self.is_default else {"--predict": label, "--kind": self.kind}

    def inputs(self) -> list[str]:
        if self.source in NAMED_TARGETS:
            return [] if self.is_default else [PAUSES, SEGMENTS]
        return [column_input(self.name) if self.source.startswith(_COLUMN) else labels_input(self.source)]

    def target(self, state: RunState) -> Target:
        cuts, frames = state.cuts, Frames.of(state.cuts)
        if self.source in NAMED_TARGETS:
            return NAMED_TARGETS[self.source](_conversation(state.cache, frames))
        if self.table is None:
            return annotated.by_cut(frames, cuts, cuts[self.name].astype(str).fillna(""), self.kind, self.name, [])

        called = self.options()["--predict"]
        if "start" not in self.table:
            texts, strays = labels_of_cuts(self.table, cuts, called)
            notes = _about_strays(strays, len(self.table), called, cuts)
            return annotated.by_cut(frames, cuts, texts, self.kind, self.name, notes)
        spans, covered, strays = spans_in_cuts(self.table, state.cache.cuts, called)
        labelled, is_tier = int((~is_empty(self.table["label"])).sum()), self.source.startswith(TIER)
        notes = _about_strays(strays, labelled, called, cuts)
        if len(covered) < len(cuts):
            silent_on = cuts.drop(index=cuts.index[covered])["recording"].unique()
            notes.append(f"Cuts that {called} says nothing of: {len(cuts) - len(covered):,}, in {named(silent_on)}.")
        if not is_tier and labelled < len(self.table):
            notes.append(f"Rows left out for an empty label: {len(self.table) - labelled:,}.")
        covered = covered if is_tier else np.arange(len(cuts))
        return annotated.by_frame(frames, cuts, spans[~is_empty(spans["label"])], covered, self.kind, self.name, notes)


def source_of(text: PathLike | None) -> str:
    source = str(text or TURN_END)
    if (word := source.lower().replace("_", "-")) in NAMED_TARGETS:
        return word
    return source if source.startswith((_COLUMN, TIER)) else str(as_path(source).absolute())


def results_folder(run: PathLike, predict: PathLike | None, out: PathLike | None) -> Path:
    if out or (source := source_of(predict)) == TURN_END:
        return as_path(out or run)
    return as_path(run) / TARGETS / (safe_name(_name_of(source)) or "labels")


def labels_digest(target: Target) -> str:
    """Tell one target's frames and labels from another's."""
    return digest_of([hashlib.sha256(values.tobytes()).hexdigest() for values in (target.labels, target.cache_rows)])


def _name_of(source: str) -> str:
    return Path(source).stem if Path(source).is_absolute() else source.split(":", 1)[-1]


def _conversation(cache: Cache, frames: Frames) -> Conversation:
    def segments() -> pd.DataFrame:
        if not (cache.run / SEGMENTS_FILE).is_file():
            raise UserError(f"{cache.run} has no {SEGMENTS_FILE}. Repeat its `turnprobe extract`, which adds that.")
        return cache.table(SEGMENTS_FILE)

    longest = cache.attributes["cut_settings"].get("backchannel", TurnRules.backchannel)
    return Conversation(frames, cache.cuts, cache.pauses, segments, longest)


def _column_named(state: RunState, name: str) -> str:
    alike = [column for column in state.cuts if plain_name(column) in (plain_name(name), f"corpus_{plain_name(name)}")]
    if name not in state.cuts and not alike:
        raise UserError(
            f"The cuts have no column {name}. Give {_column_forms(state)}a CSV file of audio and label, or --metadata "
            f"FILE with speaker and {name}."
        )
    return name if name in state.cuts else alike[0]


def _column_forms(state: RunState) -> str:
    return "".join(f"{_COLUMN}{column}, " for column in state.cuts if column not in RESERVED_COLUMNS)


def _about_strays(strays: list[str], rows: int, called: str, cuts: pd.DataFrame) -> list[str]:
    if strays and len(strays) >= rows:
        raise UserError(
            f"No label of {called} matches a cut. It names {strays[0]}, and the first cut is {cuts['cut'].iloc[0]}, "
            f"from {cuts['start'].iloc[0]:g} to {cuts['end'].iloc[0]:g} s of {cuts['recording'].iloc[0]}."
        )
    return [f"Labels that match no cut: {len(strays):,}, in {named([*dict.fromkeys(strays)])}."] if strays else []
