"""`turnprobe demo`: a synthetic corpus through the ordinary commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnprobe.extract.synthetic.marker import is_synthetic
from turnprobe.pipelines.console import say
from turnprobe.pipelines.options import PathLike, as_path

if TYPE_CHECKING:
    from turnprobe.analysis.tables import Tables

DEMO_ENCODER = "openai/whisper-tiny"
DEMO_OPTIONS = {"window": 6}  # The audit encodes thousands of short prefixes. The Makefile repeats this.


def demo(run: PathLike, **probe_options: Any) -> "Tables":
    """Make the corpus in `run`/corpus if it is not there, and take it through every command with whisper-tiny."""
    from turnprobe.pipelines.auditing import audit
    from turnprobe.pipelines.endpointing import endpoint
    from turnprobe.pipelines.extraction import extract
    from turnprobe.pipelines.probing import probe

    extract(demo_corpus(run), run, DEMO_ENCODER, encoder_options=DEMO_OPTIONS)
    audit(run)
    endpoint(run)  # first, so that the whole report is drawn only once
    return probe(run, **probe_options)


def demo_corpus(run: PathLike) -> Path:
    folder = as_path(run) / "corpus"
    if not is_synthetic(folder):
        from turnprobe.extract.synthetic.calls import write_calls

        say(f"Synthesising the demo corpus in {folder}.")
        write_calls(folder)
    if not (sounds := as_path(run) / "sounds").exists():
        from turnprobe.extract.synthetic.sounds import write_sounds

        write_sounds(sounds)
    return folder
