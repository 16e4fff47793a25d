"""A folder under `models/`, in which trainings resume only under the settings that began them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turnprobe.extract.digests import digest_of
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.run.files import read_json, write_json
from turnprobe.pipelines.run.guard import Settings, first_difference, require_same
from turnprobe.pipelines.run.staging import staging, swap_in, undone_if_refused

SETTINGS = "experiment.json"

_WRITTEN = ("*-seed[0-9]*", "stage1", "converted", "cca-*.parquet", "model.json", "model.safetensors", "checkpoint.*")
_REMEDY = "Send these to another folder with --out, or replace those with --overwrite."


def disagrees(folder: Path, settings: Settings) -> bool:
    return first_difference(read_json(folder / SETTINGS), settings) is not None


def check_trainings(folder: Path, settings: Settings, overwrite: bool) -> None:
    if not (written := _written(folder)):
        return
    if not (held := read_json(folder / SETTINGS)):
        raise UserError(f"{folder} holds other files, such as {written[0]}. Move them away, or use --out.")
    if not overwrite:
        require_same(held, settings, f"{folder} holds trainings made", _REMEDY)


@contextmanager
def training_in(folder: Path, settings: Settings, overwrite: bool) -> Iterator[Path]:
    """Give the folder to train in. With `overwrite` that is a new one, whose trainings take their place at the end."""
    check_trainings(folder, settings, overwrite)
    is_other = disagrees(folder, settings)
    recorded = ({} if is_other else read_json(folder / SETTINGS)) | dict(settings)
    if overwrite and _written(folder):
        with staging(folder.parent, folder.name, digest_of(settings)) as staged:
            yield staged
            write_json(staged / SETTINGS, recorded)
            replaced = {*_written(staged), *(_written(folder) if is_other else ())}
            swap_in(staged, folder, [*sorted(replaced), SETTINGS])
    else:
        with undone_if_refused(folder):
            write_json(folder / SETTINGS, recorded)
            yield folder


def _written(folder: Path) -> list[str]:
    """List what trainings have put in a folder."""
    paths = (path for pattern in _WRITTEN for path in folder.glob(pattern))
    return sorted(path.name for path in paths if path.is_file() or any(map(Path.is_file, path.rglob("[!.]*"))))
