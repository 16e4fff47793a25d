"""The command line: parsing and printing."""

from turnprobe.pipelines.cli.commands import main

__all__ = ["main"]
