"""`turnprobe demo`: a synthetic corpus through the ordinary commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnprobe.extract.synthetic.marker import is_synthetic
from turnprobe.pipelines.console import say
from turnprobe.pipelines.run_folder import PathLike, as_path

if TYPE_CHECKING:
    from turnprobe.pipelines.probing import Tables

DEMO_ENCODER = "openai/whisper-tiny"


def demo(run: PathLike, **probe_options: Any) -> "Tables":
    """Make the corpus in `run`/corpus if it is not there, extract it with whisper-tiny, and probe it."""
    from turnprobe.pipelines.extraction import extract
    from turnprobe.pipelines.probing import probe

    extract(demo_corpus(run), run, DEMO_ENCODER)
    return probe(run, **probe_options)


def demo_corpus(run: PathLike) -> Path:
    folder = as_path(run) / "corpus"
    if not is_synthetic(folder):
        from turnprobe.extract.synthetic.calls import write_calls

        say(f"Synthesising the demo corpus in {folder}.")
        write_calls(folder)
    return folder
