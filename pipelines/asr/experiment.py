"""What the ASR experiments share: their options, their utterances, and a folder that keeps finished trainings."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from turnprobe.analysis.asr.wer import normalise
from turnprobe.extract.cache.layout import ASR, BASE_STREAMS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.naming import spread
from turnprobe.extract.corpus.partition import SPLIT, SPLITS, TEST, TRAIN, VALIDATION
from turnprobe.extract.corpus.tags import respell
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Ints
from turnprobe.pipelines.asr.claims import claim
from turnprobe.pipelines.compute.trainings import Task, fields_only, run_tasks
from turnprobe.pipelines.console import counted, say
from turnprobe.pipelines.options import job_count, require_choice
from turnprobe.pipelines.run import files as run_folder
from turnprobe.pipelines.run.files import MANIFEST, MODELS, PathLike, as_path, read_json
from turnprobe.pipelines.run.locks import working_in
from turnprobe.pipelines.run.sources import Source

if TYPE_CHECKING:
    from turnprobe.recognizers.training import Recipe

PRESETS = ("paper", "small")
PROTOCOLS = ("strict", "paper")

_MOST_SEEDS = 100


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
        return self.out / MODELS / self.name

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
            own = np.flatnonzero(cuts[SPLIT] == split)
            if self.limit or (self.hours and split == TRAIN):
                names = dict(zip(own, zip(cuts["speaker"].iloc[own], cuts["cut"].iloc[own], strict=True), strict=True))
                own = np.array(spread(own, names.__getitem__), dtype=int)[: self.limit]
            if self.hours and split == TRAIN:
                own = own[: 1 + np.cumsum(self.seconds[own]).searchsorted(3600 * self.hours)]
            rows[split] = np.sort(own)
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
        return [
            name
            for name in self.cache.streams()
            if name not in BASE_STREAMS and "agreement" not in self.cache.settings(name)
        ]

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

    @contextmanager
    def working(self, sources: Iterable[Source], **settings: object) -> Iterator[None]:
        """Lock the experiment's folder, and keep trainings of different settings from mixing in it."""
        identity = {
            "the cuts of checksum": self.cache.attributes["cut_checksum"],
            "--preset": self.preset,
            "--epochs": self.epochs,
            "--rate": self.rate,
            "--limit": self.limit,
        } | {f"--{name.replace('_', '-')}": value for name, value in settings.items()}
        identity |= self._identities(sources)
        self.guard_out()
        with working_in(self.out, self.name.partition("_")[0]):
            claim(self.folder, identity, self.overwrite)
            sizes = self.summary()["splits"]
            told = (
                f"{split} {counted(own['utterances'], 'utterance')} ({own['hours']:.2f} h) by "
                + counted(len(own["speakers"]), "speaker")
                for split, own in sizes.items()
            )
            say(f"{self.name}, preset {self.preset}: {'; '.join(told)}.")
            if shared := set(sizes[TEST]["speakers"]) & self.seen_speakers():
                say(f"Warning: the corpus's own split trains on {counted(len(shared), 'test speaker')}.")
            yield

    def depend_on(self, sources: Iterable[Source]) -> None:
        """Add a stream that was made after the work began."""
        claim(self.folder, self._identities(sources), self.overwrite)

    def _identities(self, sources: Iterable[Source]) -> dict[str, str]:
        identities = {}
        for source in sources:
            self.cache.require_finished(source.stream, source.layer)
            self._require_unseen(source.stream)
            identities[f"the stream {source.stream} of id"] = self.cache.settings(source.stream)["id"]
        return identities

    def _require_unseen(self, stream: str) -> None:
        cache, record = self.cache, self.cache.settings(stream).get("tuned_on", {})
        seen = sorted(set(cache.cuts["speaker"][cache.cuts[SPLIT] == TEST]).intersection(record.get("speakers", ())))
        same_corpus = record.get("corpus_checksum") == cache.attributes["corpus_checksum"]
        if seen and (same_corpus or not self.namesakes):
            remedy = "" if same_corpus else " If they are other people with the same names, pass --namesakes."
            raise UserError(
                f"{stream} was fine-tuned on {counted(len(seen), 'test speaker')} of {cache.run} "
                f"({', '.join(seen[:5])}), so its WER there would flatter it. Fine-tune it with the same corpus and "
                "--speakers as this run, which holds the same speakers out." + remedy
            )

    def run_unfinished(self, tasks: Mapping[Path, Task], epochs: int) -> None:
        """Each task ends by writing the file that it is listed under."""
        frames = int(50 * self.seconds[self.rows(TRAIN)].sum()) * epochs * len(tasks)
        unfinished: Sequence[Task] = [task for path, task in tasks.items() if not path.is_file()]
        run_tasks(f"{self.name} trainings", unfinished, len(tasks), frames, self.device, self.cores)

    def run_alone(self, task: Task) -> None:
        run_tasks(self.name, [task], 1, 0, self.device, self.cores)

    def guard_out(self) -> None:
        if self.out.resolve() == self.run.resolve():
            return
        made_from = read_json(self.out / MANIFEST).get("extract", {}).get("cut_checksum")
        if made_from != self.cache.attributes["cut_checksum"]:
            if not self.overwrite:
                run_folder.refuse_foreign([self.out / MANIFEST, *run_folder.output_paths(self.out, ASR)])
            run_folder.remove_results(self.out)
            (self.out / MANIFEST).unlink(missing_ok=True)


def checked_preset(preset: str | None, device: str | None, **positive: float | None) -> str:
    """Return the preset, which by default follows the device, once the numbers given with it make sense."""
    from turnprobe.extract.encoders.precision import choose_device

    for option, value in positive.items():
        if value is not None and not 0 < value < math.inf:
            raise UserError(f"--{option} is {value}. Give a number above 0.")
    on_cpu = choose_device(device).type == "cpu"
    require_choice("preset", preset := preset or ("small" if on_cpu else "paper"), PRESETS)
    return preset
