"""The one answer to "was this made with the same settings?"."""

import json
from collections.abc import Mapping
from typing import Any

from turnprobe.extract.errors import UserError

Settings = Mapping[str, Any]  # each named as its user knows it, such as --seed


def first_difference(held: Settings, wanted: Settings) -> str | None:
    """A setting that was not recorded disagrees with none, which lets a folder take up one that is new to it."""
    as_stored = json.loads(json.dumps(dict(wanted)))
    return next((name for name, value in as_stored.items() if held.get(name, value) != value), None)


def require_same(held: Settings, wanted: Settings, made: str, remedy: str) -> None:
    """`made` begins the message, as in "runs/a was extracted"."""
    if (name := first_difference(held, wanted)) is None:
        return
    was, now = (f"no {name}" if value is None else f"{name} {value}" for value in (held[name], wanted[name]))
    if held[name] is not None and wanted[name] is not None:
        now = str(wanted[name])
    raise UserError(f"{made} with {was}, and this command has {now}. {remedy}")


def as_options(settings: Settings) -> dict[str, Any]:
    return {f"--{name.replace('_', '-')}": value for name, value in settings.items()}
