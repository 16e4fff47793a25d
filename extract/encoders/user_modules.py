"""Finding the module of a `python:` encoder."""

import importlib.util
import sys
from pathlib import Path


def import_from_here() -> None:
    """Let a user's module lie in the folder that the command runs in."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def module_files(module: str) -> list[Path]:
    if module == "__main__":  # It holds the commands too, and workers have another.
        return []
    import_from_here()
    try:
        found = importlib.util.find_spec(module)
    except (ImportError, ValueError):  # Loading it will say what is wrong.
        return []
    return [Path(found.origin)] if found and found.origin and Path(found.origin).is_file() else []
