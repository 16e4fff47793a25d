"""turnprobe writes over or deletes only what it has recorded as its own, or what `--overwrite` names."""

from pathlib import Path

from turnprobe.extract.errors import UserError
from turnprobe.extract.whole_files import replacing


def write_output(path: Path, content: bytes, overwrite: bool) -> None:
    """Write a file that the user named, unless another is in its place."""
    if path.exists() and not overwrite and path.read_bytes() != content:
        raise UserError(f"{path} exists, and would be written over. Give another file, or pass --overwrite.")
    with replacing(path) as scratch:
        scratch.write_bytes(content)
