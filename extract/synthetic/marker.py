"""A synthetic corpus says so in a file of its own, and every report made from it repeats that."""

from pathlib import Path

MARKER = "SYNTHETIC.txt"


def is_synthetic(corpus: Path) -> bool:
    return ((corpus if corpus.is_dir() else corpus.parent) / MARKER).is_file()
