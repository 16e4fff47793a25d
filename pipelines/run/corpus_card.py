"""`RUN/corpus.md`: a card of the corpus that a run was made from."""

import re

from turnprobe.extract.cache.layout import UTTERANCES
from turnprobe.extract.cache.reading import Cache
from turnprobe.pipelines.run.files import CARD
from turnprobe.pipelines.run.ownership import OwnFiles


def write_card(cache: Cache, files: OwnFiles) -> None:
    corpus, cuts, settings = cache.attributes["corpus"], cache.cuts, cache.attributes["cut_settings"]
    per_speaker, seconds = cuts["speaker"].value_counts(), cuts["end"] - cuts["start"]
    rates = ", ".join(map(str, corpus["sample_rates"]))
    facts = {
        "Source": f"{corpus['path']} (synthetic)" if corpus["synthetic"] else corpus["path"],
        "Licence": "Not known to turnprobe. The cache is derived from the audio, so its terms may apply",
        "Layout": f"{corpus['format']}, {cuts['recording'].nunique():,} recordings at {rates} Hz",
        "Cuts": f"{len(cuts):,}, {seconds.sum() / 3600:.2f} hours; a median {seconds.median():.1f} s, with a tail of "
        f"{(cuts['end'] - cuts['turn_end']).median():.2f} s",
        "Speakers": f"{len(per_speaker):,}, with {per_speaker.min():,} to {per_speaker.max():,} cuts each",
        "Mid-turn pauses": f"{len(cache.pauses):,}",
        "Settings": ", ".join(f"{name} {value}" for name, value in settings.items() if value is not None),
    }
    caveats = [
        *corpus["decisions"],
        *(f"Left out: {count} that {reason}." for reason, count in corpus["left_out"].items()),
        *(f"Skipped {recording}: {fault}" for recording, fault in corpus["skipped"].items()),
    ]
    if corpus["clips"] and cache.task != UTTERANCES:
        caveats.insert(0, "It is a corpus of clips: its ends are ends of utterances, not hand-overs.")
    lines = ["# The corpus of this run", "", "| | |", "|---|---|"]
    lines += [f"| {name} | {_as_text(fact)} |" for name, fact in facts.items()]
    lines += ["", "## Caveats", "", *(f"- {_as_text(caveat)}" for caveat in caveats), ""]
    files.write(CARD, "\n".join(lines).encode())


def _as_text(text: str) -> str:
    """Keep a name from acting as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]|&])", r"\\\1", " ".join(text.split())).replace("<", "&lt;")
