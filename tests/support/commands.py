"""Running the installed command line."""

import sys
from pathlib import Path

TURNPROBE = Path(sys.executable).with_name("turnprobe")
