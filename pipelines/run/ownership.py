"""turnprobe writes over or deletes only what it has recorded as its own, or what `--overwrite` names."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from turnprobe.extract.digests import file_digest
from turnprobe.extract.errors import UserError
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.console import say
from turnprobe.pipelines.run.files import (
    CARD,
    DRAWN,
    FIGURES,
    MANIFEST,
    METADATA,
    REPORT,
    output_files,
    read_note,
    write_json,
)
from turnprobe.pipelines.run.locks import locked
from turnprobe.pipelines.run.manifest import task_of_results

LEDGER = "written.json"


def write_output(path: Path, content: bytes, overwrite: bool) -> None:
    """Write a file that the user named, unless another is in its place."""
    if path.exists() and not overwrite and path.read_bytes() != content:
        raise UserError(f"{path} exists, and would be written over. Give another file, or pass --overwrite.")
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def refuse_foreign(paths: Iterable[Path]) -> None:
    """Guard a folder that turnprobe has not worked in before."""
    if taken := next((path for path in paths if path.exists()), None):
        raise UserError(f"{taken} exists, and would be written over. Use another folder, or pass --overwrite.")


class OwnFiles:
    """The tables, figures and pages of a folder that are still as turnprobe wrote them. Names are relative to it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        return list(self._ledger())

    def is_own(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and file_digest(path) in self._ledger().get(name, ())

    def foreign(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if (self.folder / name).exists() and not self.is_own(name)]

    def require_own(self, names: Iterable[str]) -> None:
        if foreign := self.foreign(names):
            raise UserError(
                f"{self.folder / foreign[0]} exists, and is not as turnprobe wrote it. Move it away, or use another "
                "folder."
            )

    def take_over(self, names: Iterable[str]) -> None:
        """Count these as ours to replace, as `--overwrite` asks."""
        for name in self.foreign(names):
            self._record(name, [file_digest(self.folder / name)])

    def write(self, name: str, content: bytes) -> None:
        if not self.is_own(name) or (self.folder / name).read_bytes() != content:
            with self.writing(name) as scratch:
                scratch.write_bytes(content)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Give a scratch path, which takes the place of `name` unless a user's file is there."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f".partial-{path.name}")
        try:
            yield scratch
            if self.foreign([name]):
                say(f"Keeping {path}, which is not as turnprobe wrote it. Move it away to get a new one.")
                return
            # Both versions count, so that a kill between the two steps disowns neither.
            present = [file_digest(path)] if path.exists() else []
            self._record(name, [file_digest(scratch), *present])
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)

    def remove(self, names: Iterable[str]) -> None:
        for name in set(names).intersection(self._ledger()):
            if self.is_own(name):
                (self.folder / name).unlink()
            self._record(name, [])

    def _record(self, name: str, digests: list[str]) -> None:
        with locked(self.folder, "written", "recording what it wrote", wait=True):
            ledger = self._ledger() | {name: digests}
            write_json(
                self.folder / LEDGER, {"files": {name: known for name, known in sorted(ledger.items()) if known}}
            )

    def _ledger(self) -> dict[str, list[str]]:
        ledger = read_note(self.folder / LEDGER)
        files = ledger["files"] if "files" in ledger else self._by_their_names()
        # A run may come from someone else, and must not reach outside itself.
        return {name: known for name, known in files.items() if not Path(name).is_absolute() and ".." not in name}

    def _by_their_names(self) -> dict[str, list[str]]:
        """A folder with no ledger owns the files that its manifest implies."""
        manifest = read_note(self.folder / MANIFEST)
        names = [CARD] if "extract" in manifest else []
        if task := task_of_results(manifest):
            names += [*output_files(task), METADATA]
            drawn = (f"{FIGURES}/{name}" for name in read_note(self.folder / DRAWN).get("figures", []))
            names += self._not_swapped(drawn)
        return {name: [file_digest(self.folder / name)] for name in names if (self.folder / name).is_file()}

    def _not_swapped(self, figures: Iterable[str]) -> list[str]:
        """The report holds a copy of each PNG that turnprobe drew, so one that it lacks is a user's."""
        if not (self.folder / REPORT).is_file():
            return list(figures)
        page, paths = (self.folder / REPORT).read_bytes(), {name: self.folder / name for name in figures}
        return [
            name
            for name, path in paths.items()
            if path.is_file() and (path.suffix != ".png" or base64.b64encode(path.read_bytes()) in page)
        ]
