"""`python -m selftest [--device D]`: `turnprobe selftest` from a checkout, needing only torch and transformers."""

import argparse
import sys
from pathlib import Path
from types import ModuleType


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="Default: cuda if there is one, else mps, else cpu.")
    device = parser.parse_args().device
    # Stand in for the install, and for the `__init__` files, which need more than this machine may have.
    for name in ("turnprobe", "turnprobe.extract", "turnprobe.pipelines"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(Path(__file__).parent.joinpath(*name.split(".")[1:]))]
    from turnprobe.extract.errors import UserError
    from turnprobe.pipelines.selftesting import selftest

    try:
        return 0 if selftest(device) else 1
    except UserError as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
