"""What the ASR experiments share: their options, their utterances, and a folder that keeps finished trainings."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from turnprobe.analysis.wer import normalise
from turnprobe.extract.cache.layout import ASR
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stream import Kind
from turnprobe.extract.corpus.naming import spread
from turnprobe.extract.corpus.partition import SPLIT, SPLITS, TEST, TRAIN, VALIDATION
from turnprobe.extract.corpus.tags import respell
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Ints
from turnprobe.pipelines.compute.trainings import TrainingTask, fields_only, run_tasks
from turnprobe.pipelines.console import counted, say
from turnprobe.pipelines.options import PathLike, as_path, job_count, require_choice
from turnprobe.pipelines.run.files import MODELS
from turnprobe.pipelines.run.guard import as_options
from turnprobe.pipelines.run.locks import working_in
from turnprobe.pipelines.run.results_folder import check_results_folder
from turnprobe.pipelines.run.sources import Source
from turnprobe.pipelines.run.state import CUTS, RunState, stream_input
from turnprobe.pipelines.run.trainings_folder import check_trainings, training_in

if TYPE_CHECKING:
    from turnprobe.recognizers.training import Recipe

PRESETS = ("paper", "small")
PROTOCOLS = ("strict", "paper")

_MOST_SEEDS = 100


@dataclass(frozen=True)
class Claim:
    settings: dict[str, Any]  # under which its trainings may resume
    made_from: dict[str, str]  # the inputs of its results


@dataclass(frozen=True)
class Experiment:
    name: str
    run: Path
    out: Path
    preset: str
    seeds: int
    epochs: int | None
    rate: float | None
    limit: int | None
    protocol: str
    overwrite: bool
    device: str | None
    cores: int
    namesakes: bool
    hours: float | None = None
    trains_in: Path | None = None

    @classmethod
    def of(
        cls,
        name: str,
        run: PathLike,
        *,
        preset: str | None = None,
        seeds: int = 3,
        epochs: int | None = None,
        rate: float | None = None,
        limit: int | None = None,
        protocol: str = "strict",
        out: PathLike | None = None,
        overwrite: bool = False,
        device: str | None = None,
        jobs: int | None = None,
        namesakes: bool = False,
    ) -> "Experiment":
        if seeds > _MOST_SEEDS:
            raise UserError(f"--seeds is {seeds}. Give how many to train, up to {_MOST_SEEDS}.")
        folder = Cache.open(as_path(run)).require_task(ASR, name).run.absolute()
        preset = checked_preset(preset, device, seeds=seeds, epochs=epochs, rate=rate, limit=limit)
        require_choice("protocol", protocol, PROTOCOLS)
        out = as_path(out).absolute() if out else folder
        sizes = (preset, seeds, epochs, rate, limit)
        return cls(name, folder, out, *sizes, protocol, overwrite, device, job_count(jobs), namesakes)

    __reduce__ = fields_only

    @cached_property
    def cache(self) -> Cache:
        return Cache.open(self.run)

    @cached_property
    def texts(self) -> list[str]:
        """Every cut's words."""
        return [normalise(respell(text)) for text in self.cache.cuts["text"]]

    @cached_property
    def seconds(self) -> np.ndarray:
        return (self.cache.cuts["end"] - self.cache.cuts["start"]).to_numpy()

    @property
    def folder(self) -> Path:
        return self.trains_in or self.out / MODELS / self.name

    def model_folder(self, condition: str, seed: int) -> Path:
        return self.folder / f"{condition}-seed{seed}"

    def with_hours(self, hours: float | None) -> "Experiment":
        """Return the experiment of that much training speech, under a name of its own."""
        available = self.seconds[self.rows(TRAIN)].sum() / 3600
        if hours is not None and not 0 < hours <= available + 0.005:
            raise UserError(f"--hours is {hours:g}, and there are {available:.2f} hours to train on. Give up to that.")
        return self if hours is None else replace(self, name=f"{self.name}_{hours:g}h", hours=hours)

    def recipe(self, preset: "Recipe") -> "Recipe":
        epochs = self.epochs or preset.sized_for(len(self.rows(TRAIN))).epochs
        return replace(preset, epochs=epochs, rate=self.rate or preset.rate)

    def rows(self, split: str) -> Ints:
        return self._rows[split]

    @cached_property
    def _rows(self) -> dict[str, Ints]:
        """Subsets are nested, and spread over speakers. `limit` holds for each split, and `hours` for training."""
        cuts = self.cache.cuts
        rows: dict[str, Ints] = {}
        for split in SPLITS:
            taken = np.flatnonzero(cuts[SPLIT] == split)
            if self.limit or (self.hours and split == TRAIN):
                names = {row: (cuts["speaker"].iloc[row], cuts["cut"].iloc[row]) for row in taken}
                taken = np.array(spread(taken, names.__getitem__), dtype=int)[: self.limit]
            if self.hours and split == TRAIN:
                taken = taken[: 1 + np.cumsum(self.seconds[taken]).searchsorted(3600 * self.hours)]
            rows[split] = np.sort(taken)
        return rows

    def require_utterances(self) -> None:
        if not any(self.texts):
            raise UserError(
                f"{self.run} has no transcripts. Extract a corpus that has text, such as a Kaldi folder with a `text` "
                "file or a table with a text column."
            )
        for split in SPLITS:
            if not any(self.texts[row] for row in self.rows(split)):
                raise UserError(
                    f"{self.run} has no transcribed {split} utterance. Train, validation and test each take speakers "
                    "of their own: extract more speakers, or a higher --limit."
                )

    def encoders(self) -> list[str]:
        """Leave out the base streams, and any prosody encoder that `film` trained."""
        streams = map(self.cache.stream, self.cache.streams())
        return [stream.name for stream in streams if stream.kind in (Kind.ENCODER, Kind.IMPORTED)]

    def seen_speakers(self) -> set[str]:
        """Return those whom a model trains or stops on."""
        return set(self.cache.cuts["speaker"].iloc[[*self.rows(TRAIN), *self.rows(VALIDATION)]])

    def summary(self) -> dict[str, Any]:
        speakers = self.cache.cuts["speaker"].to_numpy()
        splits = {
            split: {
                "utterances": len(rows),
                "hours": round(float(self.seconds[rows].sum()) / 3600, 3),
                "speakers": sorted(set(speakers[rows])),
            }
            for split, rows in self._rows.items()
        }
        return {"preset": self.preset, "seeds": self.seeds, "protocol": self.protocol, "splits": splits}

    def claim(self, sources: Iterable[Source], **settings: object) -> Claim:
        """Declare what the trainings read, and refuse if they cannot go where they would. This changes nothing."""
        state = RunState(self.cache)
        check_results_folder(self.out, state, {}, self.overwrite)
        made_from = {CUTS: str(state.digest(CUTS))}
        identity = {"the cuts of checksum": self.cache.attributes["cut_checksum"]}
        identity |= as_options({"preset": self.preset, "epochs": self.epochs, "rate": self.rate, "limit": self.limit})
        identity |= as_options(settings) | {"the audio and speakers of digest": made_from[CUTS]}
        for source in sources:
            self.cache.require_finished(source.stream, source.layer)
            self._require_unseen(source.stream)
            made_from[stream_input(source.stream)] = state.streams[source.stream].id
            identity[f"the stream {source.stream} of id"] = state.streams[source.stream].id
        check_trainings(self.folder, identity, self.overwrite)
        return Claim(identity, made_from)

    @contextmanager
    def working(self, claim: Claim) -> Iterator["Experiment"]:
        """Lock the experiment's folder, and give the experiment as it is to be trained: in place, or beside that."""
        with (
            working_in(self.out, self.name.partition("_")[0]),
            training_in(self.folder, claim.settings, self.overwrite) as folder,
        ):
            sizes = self.summary()["splits"]
            told = (
                f"{split} {counted(size['utterances'], 'utterance')} ({size['hours']:.2f} h) by "
                + counted(len(size["speakers"]), "speaker")
                for split, size in sizes.items()
            )
            say(f"{self.name}, preset {self.preset}: {'; '.join(told)}.")
            if shared := set(sizes[TEST]["speakers"]) & self.seen_speakers():
                say(f"Warning: the corpus's own split trains on {counted(len(shared), 'test speaker')}.")
            yield replace(self, trains_in=folder)

    def _require_unseen(self, stream: str) -> None:
        cache, record = self.cache, self.cache.stream(stream).tuned_on or {}
        seen = sorted(set(cache.cuts["speaker"][cache.cuts[SPLIT] == TEST]).intersection(record.get("speakers", ())))
        same_corpus = record.get("corpus_checksum") == cache.attributes["corpus_checksum"]
        if seen and (same_corpus or not self.namesakes):
            remedy = "" if same_corpus else " If they are other people with the same names, pass --namesakes."
            raise UserError(
                f"{stream} was fine-tuned on {counted(len(seen), 'test speaker')} of {cache.run} "
                f"({', '.join(seen[:5])}), so its WER there would flatter it. Fine-tune it with the same corpus and "
                "--speakers as this run, which holds the same speakers out." + remedy
            )

    def run_unfinished(self, tasks: Mapping[Path, TrainingTask], epochs: int) -> None:
        """Each task ends by writing the file that it is listed under."""
        frames = int(50 * self.seconds[self.rows(TRAIN)].sum()) * epochs * len(tasks)
        unfinished: Sequence[TrainingTask] = [task for path, task in tasks.items() if not path.is_file()]
        run_tasks(f"{self.name} trainings", unfinished, len(tasks), frames, self.device, self.cores)

    def run_alone(self, task: TrainingTask) -> None:
        run_tasks(self.name, [task], 1, 0, self.device, self.cores)


def checked_preset(preset: str | None, device: str | None, **positive: float | None) -> str:
    """Return the preset, which by default follows the device, once the numbers given with it make sense."""
    from turnprobe.extract.devices import choose_device

    for option, value in positive.items():
        if value is not None and not 0 < value < math.inf:
            raise UserError(f"--{option} is {value}. Give a number above 0.")
    on_cuda = choose_device(device).type == "cuda"
    require_choice("preset", preset := preset or ("paper" if on_cuda else "small"), PRESETS)
    return preset
