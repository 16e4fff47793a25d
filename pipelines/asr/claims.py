"""Keeping trainings made under different settings out of one folder."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from turnprobe.extract.errors import UserError
from turnprobe.pipelines.run.files import read_json, write_json

_CLAIM = "experiment.json"


def disagrees(folder: Path, identity: Mapping[str, Any]) -> str | None:
    """Return the first setting in which `folder` was begun otherwise. One that is new to it disagrees with none."""
    wanted, held = json.loads(json.dumps(identity)), read_json(folder / _CLAIM)
    return next((name for name in wanted if held.get(name, wanted[name]) != wanted[name]), None)


def claim(folder: Path, identity: Mapping[str, Any], overwrite: bool) -> None:
    """Let work resume in `folder` only under the settings that began it."""
    wanted, held = dict(identity), read_json(folder / _CLAIM)
    has_work = any(path.is_file() and path.name != _CLAIM for path in folder.rglob("[!.]*"))
    if has_work and not held:
        raise UserError(f"{folder} holds other files. Move them away, or use --out.")
    if differing := disagrees(folder, identity):
        if has_work and not overwrite:
            was, now = ("(the default)" if own[differing] is None else own[differing] for own in (held, wanted))
            raise UserError(
                f"{folder} holds trainings made with {differing} {was}, and this command has {now}. "
                "Send these to another folder with --out, or replace those with --overwrite."
            )
        for path in (path for path in folder.iterdir() if path.name != _CLAIM):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    write_json(folder / _CLAIM, held | wanted)
