"""`RUN/corpus.md`: a card of the corpus that a run was made from."""

import re

from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.whole_files import replacing

CARD = "corpus.md"


def write_card(cache: Cache) -> None:
    corpus, cuts, settings = cache.attributes["corpus"], cache.cuts, cache.attributes["cut_settings"]
    per_speaker, seconds = cuts["speaker"].value_counts(), cuts["end"] - cuts["start"]
    rates = ", ".join(map(str, corpus["sample_rates"]))
    facts = {
        "Source": corpus["path"] + " (synthetic)" * corpus["synthetic"],
        "Licence": "Not known to turnprobe. The cache is derived from the audio, so its terms may apply",
        "Layout": f"{corpus['format']}, {cuts['recording'].nunique():,} recordings at {rates} Hz",
        "Cuts": f"{len(cuts):,}, {seconds.sum() / 3600:.2f} hours; a median {seconds.median():.1f} s, with a tail of "
        f"{(cuts['end'] - cuts['turn_end']).median():.2f} s",
        "Speakers": f"{len(per_speaker):,}, with {per_speaker.min():,} to {per_speaker.max():,} cuts each",
        "Mid-turn pauses": f"{len(cache.pauses):,}",
        "Settings": ", ".join(f"{name} {value}" for name, value in settings.items() if value is not None),
    }
    caveats = [
        *["It is a corpus of clips: its ends are ends of utterances, not hand-overs."] * corpus["clips"],
        *corpus["decisions"],
        *(f"Left out: {count} that {reason}." for reason, count in corpus["left_out"].items()),
        *(f"Skipped {recording}: {fault}" for recording, fault in corpus["skipped"].items()),
    ]
    lines = ["# The corpus of this run", "", "| | |", "|---|---|"]
    lines += [f"| {name} | {_as_text(fact)} |" for name, fact in facts.items()]
    lines += ["", "## Caveats", "", *(f"- {_as_text(caveat)}" for caveat in caveats), ""]
    with replacing(cache.run / CARD) as scratch:
        scratch.write_text("\n".join(lines), encoding="utf-8")


def _as_text(text: str) -> str:
    """Keep a name from acting as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]|&])", r"\\\1", " ".join(text.split())).replace("<", "&lt;")
