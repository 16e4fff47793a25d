"""Which annotated text is speech. A mark is judged by its form: whatever stands in brackets is a sound or a note."""

import re
from collections.abc import Collection

SILENCE_LABELS = ("sil", "sp", "pau", "silent", "ggg")  # ggg is laughter in Dutch corpora

_MARK = re.compile(
    r"\(\([^()]*\)\)|\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}|\([^()]*\)|\uff08.*?\uff09|【.*?】|"
    r"(?<!\*)\*\w+( \w+)?\*(?!\*)|&=\S+"
)
# Marks that stand for words which were not made out or were withheld, or that hold a filler or a laughed word.
_SPOKEN = re.compile(
    r"(?<![a-z])(unk|spn|oov|x{2,3}|unin|unintelligible|incomprehensible|inaudible|unclear|indistinct|foreign|"
    r"cross.?talk|overlap(ping)?|redacted|pii|pci|name|number|address|hesitation|filler|uh|um|er|erm|uhm|hm+|mhm)"
    r"(?![a-z])|laughter-\w|^(\(\(?|\[(?=\?))[\s?]*[)\]]+$|\w-\)$|^\[[a-z']+/[a-z']+\]$",
    re.IGNORECASE,
)
SOUND = re.compile(r"laugh|cough|sigh|breath|noise|sniff|throat|pause|silence|music|applause|chuckl", re.IGNORECASE)
# What a file's own `type` of an item may say.
NO_WORD = re.compile("spacing|punct|audio.?event|^event$|noise|silence|^pause$|music|sound|non-?lex", re.IGNORECASE)
_WITHHELD = re.compile(r"###|\[(?!.*(NOISE|AUDIO|SPEECH))[A-Z]+(_[A-Z]+)*_(\d+|NAME|NUMBER|ADDRESS|DATE)\]")
_PLAIN_WORD = re.compile(rf"(?!{'|'.join(SILENCE_LABELS)})[^\W_]", re.IGNORECASE)
_MOST_WORDS_FOR_A_SOUND = 3
_PUNCTUATION = ".,?!;:-_#*+/♪"


def is_speech(text: str, more_silence: Collection[str] = ()) -> bool:
    if not more_silence and _PLAIN_WORD.match(text):
        return True
    silence = {*SILENCE_LABELS, *(label.casefold() for label in more_silence)}
    if text.strip().casefold() in silence:
        return False
    unmarked = _MARK.sub(lambda mark: " word " if _is_spoken(mark[0], silence) else " ", _WITHHELD.sub(" word ", text))
    return any(
        word.strip(_PUNCTUATION) not in ("", *silence) and word not in silence for word in unmarked.casefold().split()
    )


def spoken_words(text: str) -> str:
    """Return the text without marks and labels of silence."""
    words = _MARK.sub(" ", text).split()
    return " ".join(word for word in words if word.strip(_PUNCTUATION).casefold() not in SILENCE_LABELS)


def _is_spoken(mark: str, silence: set[str]) -> bool:
    if mark.casefold() in silence or mark.startswith("&"):
        return False
    # Transcribers also put round brackets around words that they doubt.
    may_be_doubted = mark.startswith("(( ") or (mark[0] == "(" and len(mark.split()) > _MOST_WORDS_FOR_A_SOUND)
    has_words = any(map(str.isalpha, mark)) and not SOUND.search(mark)
    return (may_be_doubted and has_words) or bool(_SPOKEN.search(mark))
