"""Which annotated text is speech, and words joined into segments."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from turnprobe.extract.corpus.model import Segment

SILENCE_LABELS = ("sil", "sp", "pau", "silent", "ggg")  # ggg is laughter in Dutch corpora

# These are also ordinary words, so they count only inside brackets.
_SOUND = re.compile(
    r"[\[<({]\s*(sil(ence)?|sp|eps|pause?|no.?speech|(vocalized.)?noise|laugh(s|ter|ing)?|breath(ing)?|coughs?|sighs?|"
    r"music|(lip.?)?smack)\s*/?[\]>)}]|&=\S+",
    re.IGNORECASE,
)
_PUNCTUATION = ".,?!;:-_#*+/"
_TOUCHING_SECONDS = 0.005


def is_speech(text: str, more_silence: Collection[str] = ()) -> bool:
    silence = {*SILENCE_LABELS, *(label.casefold() for label in more_silence)}
    words = _SOUND.sub(" ", text).casefold().split()
    return text.strip().casefold() not in silence and any(
        word.strip(_PUNCTUATION) not in ("", *silence) and word not in silence for word in words
    )


def join_words(words: Iterable[Segment]) -> list[Segment]:
    """Join each speaker's words that touch, so that a file of words gives what a file of utterances does."""
    runs: list[list[Segment]] = []
    reach = 0.0
    for word in sorted(words, key=lambda word: (word.speaker, word.channel or 0, word.start)):
        same_voice = runs and (runs[-1][0].speaker, runs[-1][0].channel) == (word.speaker, word.channel)
        if same_voice and word.start <= min(reach + _TOUCHING_SECONDS, word.end):
            runs[-1].append(word)
            reach = max(reach, word.end)
        else:
            runs.append([word])
            reach = word.end
    return [
        replace(
            run[0], end=max(word.end for word in run), text=" ".join(word.text for word in run), source=run[-1].source
        )
        for run in runs
    ]
