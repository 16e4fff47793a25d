"""The files that hold a local model's weights."""

from collections.abc import Iterable
from pathlib import Path

from turnprobe.extract.errors import UserError

_LFS_POINTER = b"version https://git-lfs"


def weight_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*") if file.suffix in (".safetensors", ".bin"))


def refuse_lfs_pointers(paths: Iterable[Path]) -> None:
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise UserError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.")
