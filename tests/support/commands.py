"""Running the command line, and stopping it at a known point."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

TURNPROBE = Path(sys.executable).with_name("turnprobe")

_SIGNALLING_ITSELF = """
import os, pathlib, signal, sys, threading

_, folder, pattern, number, *arguments = sys.argv
unsent = threading.Lock()

def before_a_rename(event, _):
    if event == "os.rename" and any(pathlib.Path(folder).glob(pattern)) and unsent.acquire(blocking=False):
        os.kill(os.getpid(), int(number))

# A job started in the background inherits an order to ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(before_a_rename)
sys.argv = ["turnprobe", *arguments]

from turnprobe.pipelines.cli import main

main()
"""


def stopped(arguments: Sequence[object], folder: Path, once: str, how: signal.Signals) -> subprocess.CompletedProcess:
    """Run a command that gets a signal as it renames a file into place, once `folder` holds a match for `once`.

    It sends the signal itself. A watcher outside could be too late, or miss a file that is soon removed.
    """
    command = [sys.executable, "-c", _SIGNALLING_ITSELF, folder, once, int(how), *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)
