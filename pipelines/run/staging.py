"""Replacing something: check first, build beside it, and swap last. A refused command has changed nothing."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from turnprobe.extract.errors import DamagedCacheError, RecordingError, StoppedError, UserError


def is_refusal(error: UserError) -> bool:
    """The others interrupt work that the same command can resume, once the disk, recording or cache is mended."""
    return not isinstance(error, StoppedError | RecordingError | DamagedCacheError)


@contextmanager
def undone_if_refused(*paths: Path) -> Iterator[None]:
    """If the command is refused, remove those of `paths` that it began, and any folder made only to hold them."""
    begun = [path for path in paths if not path.exists()]
    with unless_left_empty(*(path.parent for path in begun)):
        try:
            yield
        except UserError as error:
            if is_refusal(error):
                for path in begun:
                    remove(path)
            raise


@contextmanager
def unless_left_empty(*folders: Path) -> Iterator[None]:
    """Remove those of `folders`, and of the folders above them, that the command made and then left empty."""
    above = {path for folder in folders for path in (folder.absolute(), *folder.absolute().parents)}
    absent = sorted((path for path in above if not path.exists()), reverse=True)
    try:
        yield
    finally:
        for folder in absent:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def staging(folder: Path, name: str, identity: str) -> Iterator[Path]:
    """Give a hidden folder in which to build `name`. After an interruption, the same `identity` gets the same one."""
    prefix = f".staged={name}="
    staged = folder / f"{prefix}{identity}"
    with undone_if_refused(staged):
        staged.mkdir(parents=True, exist_ok=True)
        yield staged
    for path in folder.iterdir():
        if path.name.startswith(prefix):
            remove(path)


def swap_in(staged: Path, folder: Path, names: Sequence[str]) -> None:
    """Replace these entries of `folder` by those of `staged`, or by nothing where it lacks them.

    The last name leaves first and arrives last, so its presence says that the others belong together.
    """
    replaced = staged / ".replaced"
    remove(replaced)
    replaced.mkdir()
    folder.mkdir(parents=True, exist_ok=True)
    for name in reversed(names):
        if (folder / name).exists():
            shutil.move(folder / name, replaced / name)
    for name in names:
        if (staged / name).exists():
            shutil.move(staged / name, folder / name)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
