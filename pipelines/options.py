"""Checks on the options that several commands share."""

from collections.abc import Iterable

from loky import cpu_count

from turnprobe.extract.errors import UserError

Names = str | int | Iterable[str | int] | None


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
