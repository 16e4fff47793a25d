"""A run's transcripts with their tags, and scoring what any system wrote against them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

import pandas as pd

from turnprobe.analysis.asr.tag_scores import tag_tables
from turnprobe.analysis.wer import normalise
from turnprobe.extract.audio import AUDIO_SUFFIXES
from turnprobe.extract.augment.splicing import DECOYS
from turnprobe.extract.corpus.partition import TEST, TRAIN
from turnprobe.extract.corpus.rows import SOURCE, TABLE_SUFFIXES, our_columns, plain_name, read_rows
from turnprobe.extract.corpus.tags import TAGS, respell, tag_for, unknown_tags
from turnprobe.extract.corpus.text_files import numbered_lines
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.console import counted, say
from turnprobe.pipelines.options import Names, listed
from turnprobe.pipelines.run.spliced import events_of
from turnprobe.recognizers.rare_tags import rare_tags, tag_counts

_CUT_HEADINGS = ("cut", "id", "utt", "utt_id", "utterance_id", "key")


@dataclass(frozen=True)
class Tagged:
    tags: list[str]  # those that the run holds
    rare: list[str]
    texts: list[str]  # by row
    tags_of: list[tuple[str, ...]]

    @classmethod
    def read(cls, experiment: Experiment, chosen: Names, ignored: Names, trains: bool) -> "Tagged":
        cuts, named = experiment.cache.cuts, [tag_for(name) for name in listed(chosen)]
        spliced = sorted(set(events_of(experiment.cache)["kind"]) - set(DECOYS))
        dropped = {tag_for(name) for name in listed(ignored)}
        known = [tag for tag in dict.fromkeys(named or (*TAGS, *spliced)) if tag not in dropped]
        for cut, text in zip(cuts["cut"], cuts["text"], strict=True):
            if unknown := unknown_tags(text, {*known, *dropped, *spliced}):
                raise UserError(
                    f"{experiment.run}: the transcript of {cut} has the unknown tag {unknown[0]}. The tags are "
                    f"{' '.join(known)}. List all that you want with --tags, or drop this one with --ignore-tags."
                )
        texts = [normalise(respell(text, known), keep=known) for text in cuts["text"]]
        tags_of = [tuple(word for word in text.split() if word in known) for text in texts]
        trained, tested = (tag_counts(experiment.rows(split).tolist(), tags_of) for split in (TRAIN, TEST))
        if trains and (unlearnable := [tag for tag in known if not trained[tag]]):
            fault = f"{experiment.run} has no training example of {' '.join(unlearnable)}"
            if named or not trained:
                raise UserError(
                    f"{fault}. Name only tags that its transcripts hold with --tags, splice sounds in with "
                    "`turnprobe extract --events`, or pass --words-only."
                )
            say(f"{fault}, which the model will never write.")
        return cls([tag for tag in known if trained[tag] or tested[tag]], rare_tags(trained), texts, tags_of)

    def scores(
        self, experiment: Experiment, hypotheses: pd.DataFrame, pairs: Sequence[tuple[str, str]] = ()
    ) -> dict[str, pd.DataFrame]:
        if hypotheses.empty or not self.tags:
            return {}
        events = events_of(experiment.cache)
        splices = events[["cut", "sound_speaker"]].assign(is_decoy=events["kind"].isin(DECOYS))
        return tag_tables(hypotheses, self.tags, self.rare, splices, pairs, experiment.protocol)

    def hypotheses_in(self, path: Path, experiment: Experiment, condition: str) -> pd.DataFrame:
        """Return another system's transcripts of the test cuts, with its tags spelled as ours."""
        written: dict[str, str] = {}
        for name, text, source in _transcripts(path):
            cut = PurePath(name).stem if PurePath(name).suffix.lower() in AUDIO_SUFFIXES else name
            if written.setdefault(cut, text) != text:
                raise UserError(f"{source}: {cut} already has another transcript. Keep one of the two.")
        rows = experiment.rows(TEST)
        cuts = experiment.cache.cuts.iloc[rows]
        if missing := [cut for cut in cuts["cut"] if cut not in written]:
            raise UserError(
                f"{path} has no transcript for {counted(len(missing), 'test cut')}, such as {missing[0]}. "
                "Give each a line: its name, then its text, which may be empty."
            )
        texts = [normalise(respell(written[cut], self.tags), keep=self.tags) for cut in cuts["cut"]]
        if unknown := sorted({tag for cut in cuts["cut"] for tag in unknown_tags(written[cut], self.tags)}):
            say(f"Warning: {path} has unknown tags, which are dropped: {' '.join(unknown[:10])}.")
        scored = {"cut": cuts["cut"], "speaker": cuts["speaker"], "reference": [self.texts[row] for row in rows]}
        return pd.DataFrame({"condition": condition, "seed": 0, **scored, "hypothesis": texts})


def _transcripts(path: Path) -> list[tuple[str, str, str]]:
    """Return each name, text and place in a table, or in lines of a name and its text."""
    if not path.name.lower().endswith(TABLE_SUFFIXES):
        lines = ((source, line.split("\t" if "\t" in line else None, 1)) for source, line in numbered_lines(path))
        return [(name, "".join(text), source) for source, (name, *text) in lines]
    headings, rows = read_rows(path, needed="text") or ([], [])
    columns = our_columns(headings)
    if not (
        key := next((heading for heading in headings if plain_name(heading) in _CUT_HEADINGS), columns.get("audio"))
    ):
        raise UserError(f"{path} has no header with the columns cut and text. Add one.")
    return [(row[key], row[columns["text"]], row[SOURCE]) for row in rows]
