import subprocess
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from tests.support.devices import DEVICES
from turnprobe.extract.encoders import wav2vec2
from turnprobe.pipelines import selftesting
from turnprobe.pipelines.cli.commands import app

# Run as `python -m selftest` where only torch and transformers, with what they need, are installed.
ON_A_BARE_MACHINE = """
import importlib.metadata as metadata, runpy, sys
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

needed, waiting = set(), ["torch", "transformers"]
while waiting:
    if (name := canonicalize_name(waiting.pop())) not in needed:
        needed.add(name)
        requirements = map(Requirement, metadata.requires(name) or ())
        waiting += [one.name for one in requirements if not one.marker or one.marker.evaluate({"extra": ""})]
for module, distributions in metadata.packages_distributions().items():
    if module not in sys.stdlib_module_names and not needed & set(map(canonicalize_name, distributions)):
        sys.modules.setdefault(module, None)
assert sys.modules["scipy"] is None
runpy.run_module("selftest", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_it_passes_from_a_checkout_on_a_bare_machine(device):
    command = [sys.executable, "-c", ON_A_BARE_MACHINE, "--device", device]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" ok\n") >= 2 * len(selftesting.DESIGNS) + len(selftesting.RECOGNISERS)


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setattr(selftesting, "DESIGNS", ["wav2vec2"])
    monkeypatch.setattr(selftesting, "RECOGNISERS", ["delta concat"])
    return lambda: CliRunner().invoke(app, ["selftest", "--device", "cpu"])


def test_a_broken_mask_fails_it(command, monkeypatch):
    assert command().exit_code == 0
    monkeypatch.setattr(wav2vec2, "additive_mask", lambda real, dtype: None)
    done = command()
    assert done.exit_code == 1
    assert done.stdout.count("MISMATCH") == 3
    assert done.stdout.endswith("with: wav2vec2.\n")


def test_so_do_a_training_that_takes_no_steps_and_a_crash(command, monkeypatch):
    monkeypatch.setattr(torch.GradScaler, "step", lambda scaler, optimiser: None)
    monkeypatch.setattr(wav2vec2, "run_blocks", None)
    done = command()
    assert done.exit_code == 1
    assert "FAILED: TypeError" in done.stdout
    assert done.stdout.endswith("with: wav2vec2, delta concat.\n")
