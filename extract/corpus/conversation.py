"""What a run keeps of the conversation around its cuts: all speech, and the words whose times are known."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from turnprobe.extract.corpus.model import Recording, Word
from turnprobe.extract.corpus.speakers import Speakers

_SEGMENT_TYPES = {"recording": str, "channel": int, "speaker": str, "start": float, "end": float, "text": str}
WORD_TYPES = {"cut": str, "start": float, "end": float, "word": str}


@dataclass(frozen=True)
class Conversations:
    recordings: list[Recording]  # with the segments from which their turns were built
    speakers: Speakers

    def segment_table(self) -> pd.DataFrame:
        rows = [
            (recording.name, s.channel or 0, self.speakers.person(recording, s.speaker), s.start, s.end, s.text)
            for recording in sorted(self.recordings, key=lambda recording: recording.name)
            for s in recording.segments
        ]
        return _table(rows, _SEGMENT_TYPES)

    def word_table(self, cuts: pd.DataFrame) -> pd.DataFrame:
        """Return the words of each cut, by its own speaker."""
        spoken: dict[tuple[str, str], list[Word]] = defaultdict(list)
        for recording in self.recordings:
            for segment in (segment for segment in recording.segments if segment.words):
                spoken[recording.name, self.speakers.person(recording, segment.speaker)] += segment.words
        for words in spoken.values():
            words.sort(key=_middle)
        rows = []
        for cut in cuts.fillna({"turn_end": cuts["end"]}).itertuples():
            words = spoken[cut.recording, cut.speaker]
            first, last = (bisect_left(words, time, key=_middle) for time in (cut.start, cut.end))
            rows += [(cut.cut, *word) for word in words[first:last] if word[0] < cut.turn_end]
        return _table(rows, WORD_TYPES)


def _middle(word: Word) -> float:
    return (word[0] + word[1]) / 2


def _table(rows: Iterable[tuple], types: dict[str, type]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(types)).astype(types)
