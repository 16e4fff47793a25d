"""`make bench`: each race runs the baseline and turnprobe one after the other, on the same input and cores."""

import argparse
import importlib
import platform

from loky import cpu_count

from benchmarks.timing import HEADER

SUITES = ("prosody", "extraction", "streaming", "probing", "labels", "workers", "recognition")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all")
    suites = parser.parse_args().suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}")
    races = []
    for suite in suites:
        for race in importlib.import_module(f"benchmarks.{suite}").races():
            print(race, flush=True)
            races.append(race)
    print(f"\n{platform.machine()}, {cpu_count()} cores", HEADER, *races, sep="\n")


if __name__ == "__main__":
    main()
