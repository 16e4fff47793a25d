"""Tags for non-verbal sounds, and the ways that corpora spell them."""

import re
from collections.abc import Collection

TAGS = ("<breath>", "<laugh>", "<swallow>", "<smack>", "<sigh>", "<cry>", "<cough>")

_SPELLINGS = {
    "<breath>": r"breath(s|e|es|ing)?|inhal(e|es|ing|ation)|exhal(e|es|ing|ation)|pant(s|ing)?|gasp(s|ing)?",
    "<laugh>": r"laugh(s|ter|ing)?|chuckl(e|es|ing)|giggl(e|es|ing)",
    "<swallow>": r"swallow(s|ing)?|gulp(s|ing)?",
    "<smack>": r"(lip_?)?smack(s|ing)?(_lips)?",
    "<sigh>": r"sigh(s|ing)?",
    "<cry>": r"cr(y|ies|ying)|sob(s|bing)?|weep(s|ing)?",
    "<cough>": r"cough(s|ing)?",
}
_MARK = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\{[^{}]*\}|\([^()]*\)|\*[^*]+\*|&=\S+")
# Marks that transcribers use for what is no sound of the speaker's.
_NO_SOUND = re.compile(r"unk|eps|sil(ence)?|sp|spn|pause|(vocalized_|background_|voc)?noise|music|unintelligible")


def tag_for(name: str) -> str:
    """Return the tag that a word or a mark stands for, in the form `<name>`."""
    plain = re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
    return next((tag for tag, spellings in _SPELLINGS.items() if re.fullmatch(spellings, plain)), f"<{plain}>")


def respell(text: str, tags: Collection[str] = TAGS) -> str:
    """Write `[laughter]`, `(sobs)` and `&=coughs` as the tags that they mean. Other words in round brackets stay."""

    def spelled(mark: re.Match[str]) -> str:
        return f" {tag} " if (tag := tag_for(mark[0])) in {*tags, *TAGS} or mark[0][0] in "&{" else mark[0]

    return _MARK.sub(spelled, text)


def tags_in(text: str, tags: Collection[str] = TAGS) -> list[str]:
    return [tag for mark in _MARK.findall(text) if (tag := tag_for(mark)) in tags]


def unknown_tags(text: str, tags: Collection[str]) -> list[str]:
    """Return the `<…>` marks that look like tags, and are none of these."""
    marks = (mark for mark in _MARK.findall(text) if mark.startswith("<"))
    return [
        mark for mark in marks if (tag := tag_for(mark)) not in {*tags, *TAGS} and not _NO_SOUND.fullmatch(tag[1:-1])
    ]
