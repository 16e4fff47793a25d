"""`extract --events`: a run whose audio is its corpus's utterances with sounds spliced in."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from turnprobe.extract.augment import splicing
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.corpus.audio_index import ReadSettings
from turnprobe.extract.corpus.model import Corpus, Cut, Findings
from turnprobe.extract.corpus.partition import SPLITS
from turnprobe.extract.corpus.reading import read_corpus
from turnprobe.extract.corpus.tags import tag_for
from turnprobe.extract.digests import FileDigests, checksum_of, digest_of, file_signature
from turnprobe.extract.errors import UserError
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.console import progress, say
from turnprobe.pipelines.options import Names, listed

SPLICED, EVENTS_FILE = "spliced", "events.parquet"


def events_of(cache: Cache) -> pd.DataFrame:
    """Return what was spliced into a run, which may be nothing."""
    return cache.table(EVENTS_FILE) if is_spliced(cache) else pd.DataFrame(columns=splicing.EVENT_COLUMNS, dtype=str)


def is_spliced(cache: Cache) -> bool:
    return bool(cache.attributes.get("cut_settings", {}).get("events"))


@dataclass(frozen=True)
class Events:
    sounds: list[splicing.Sound]
    shares: dict[str, float]

    @classmethod
    def read(cls, folder: Path, shares: Names) -> "Events":
        sounds = splicing.sounds_of(read_corpus(folder, Findings(), ReadSettings(for_asr=True)))
        usual, given = splicing.long_tail(sounds), {}
        for name, _, number in (pair.partition("=") for pair in listed(shares)):
            given[tag_for(name)] = pd.to_numeric(number, errors="coerce")
            if tag_for(name) not in usual or not 0 < given[tag_for(name)] < math.inf:
                raise UserError(
                    f"--event-shares cannot have {name}={number}. Give a tag of {folder} ({', '.join(usual)}) and a "
                    "number above 0, as in cry=1."
                )
        return cls(sounds, usual | {tag: float(share) for tag, share in given.items()})

    def checksum(self) -> str:
        contents = [(sound.name, sound.tag, sound.speaker, file_signature(sound.audio.path)) for sound in self.sounds]
        return f"of checksum {checksum_of((contents, self.shares))}"

    def digest(self, digests: FileDigests) -> str:
        return digest_of(digests.of(sound.audio.path for sound in self.sounds))

    def splice(self, run: Path, corpus: Corpus, cuts: list[Cut], cores: int) -> list[Cut]:
        """Write every utterance to the run, with the table of what went in where, and return them as cuts."""
        plans = splicing.plan_splices(cuts, self.sounds, self.shares)
        (run / SPLICED).mkdir(exist_ok=True)
        recordings = {recording.name: recording.audio for recording in corpus.recordings}
        written = []
        with ThreadPoolExecutor(cores) as pool, progress("splicing", len(plans)) as advance:
            for spliced in pool.map(
                partial(splicing.write_spliced, recordings=recordings, folder=run / SPLICED), plans
            ):
                written.append(spliced)
                advance(1)
        with replacing(run / EVENTS_FILE) as scratch:
            pd.DataFrame([event for _, event in written if event], columns=splicing.EVENT_COLUMNS).to_parquet(scratch)
        for split in SPLITS:
            counts = Counter(plan.kind for plan in plans if plan.cut.split == split)
            kinds = (f"{counts[kind]} {kind}" for kind in (*self.shares, *splicing.DECOYS))
            say(f"Spliced into {split}: {', '.join(kinds)}.")
        return [cut for cut, _ in written]
