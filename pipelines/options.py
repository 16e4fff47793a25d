"""What every command shares: checks on its options, and one message when the machine runs out of something."""

import difflib
import errno
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from loky import cpu_count

from turnprobe.extract.errors import StoppedError, UserError

Names = str | int | Iterable[str | int] | None
PathLike = str | os.PathLike[str]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def command(*takers: Callable[..., Any]) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Make a function a command. Its `**options` are the keywords of `takers`, which `help` then shows."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = _with_keywords(inspect.signature(function), takers)

        @functools.wraps(function)
        def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            if unknown := [name for name in options if name not in signature.parameters]:
                near = difflib.get_close_matches(unknown[0], signature.parameters, 1) or signature.parameters
                raise UserError(f"{function.__name__}() has no option {unknown[0]}. Use {', '.join(near)}.")
            with _limits_explained():
                return function(*arguments, **options)

        run.__signature__ = signature  # type: ignore[attr-defined]
        return run

    return decorate


def _with_keywords(signature: inspect.Signature, takers: Iterable[Callable[..., Any]]) -> inspect.Signature:
    named = {name: entry for name, entry in signature.parameters.items() if entry.kind != entry.VAR_KEYWORD}
    for taker in takers:
        for name, entry in inspect.signature(taker).parameters.items():
            if entry.default is not entry.empty:
                named.setdefault(name, entry.replace(kind=entry.KEYWORD_ONLY))
    return signature.replace(parameters=list(named.values()))


@contextmanager
def _limits_explained() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise StoppedError(
            "There is not enough memory. Finished work is kept: run the same command with more, or with fewer --jobs."
        ) from error
    except OSError as error:
        if error.errno not in _DISK_FULL:
            raise
        disk = f"The disk that holds {Path(error.filename).parent}" if error.filename else "The disk"
        raise StoppedError(
            f"{disk} is full ({os.strerror(error.errno)}). Finished work is kept: "
            "free some space and run the same command again."
        ) from error


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser()


def one_or_more(paths: PathLike | Iterable[PathLike]) -> Iterable[PathLike]:
    return paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]


def listed(names: Names) -> list[str]:
    """Accept "0,6,12", a list, or a list of such strings."""
    given = [names] if isinstance(names, str | int) else names or []
    return list(dict.fromkeys(part.strip() for name in given for part in str(name).split(",") if part.strip()))


def require_choice(option: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise UserError(f"--{option} cannot be {value!r}. Choose from: {', '.join(choices)}.")


def job_count(jobs: int | None) -> int:
    """Default to the cores that this process may use."""
    if jobs is not None and jobs < 1:
        raise UserError(f"--jobs is {jobs}. Give the number of cores to use, 1 or more.")
    return jobs or cpu_count()
