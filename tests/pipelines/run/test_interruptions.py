import shutil
import signal

import pytest

from tests.support.commands import stopped
from tests.support.runs import assert_same_run
from turnprobe import pipelines

pytestmark = pytest.mark.slow

QUICK = ["--only", "curve,baselines", "--detector", "logistic", "--collar", "10"]


@pytest.fixture
def run(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "run")


def test_a_kill_or_ctrl_c_and_the_same_command_end_as_an_undisturbed_run(calls, tiny_encoder, run, tmp_path):
    cut_short = tmp_path / "cut_short"
    extract = ["extract", calls, cut_short, "--encoder", tiny_encoder, "--precision", "float32"]
    assert stopped(extract, cut_short, "cache.zarr/fbank/0/c/1/0", signal.SIGKILL).returncode == -signal.SIGKILL
    pipelines.extract(calls, cut_short, tiny_encoder, precision="float32")

    interrupted = stopped(["probe", cut_short, *QUICK], cut_short, "parts/curve-*", signal.SIGINT)
    assert (interrupted.returncode, "Traceback" in interrupted.stderr) == (130, False), interrupted.stderr
    assert "the same command goes on" in interrupted.stderr
    killed = stopped(["probe", cut_short, *QUICK], cut_short, "parts/baseline-*", signal.SIGKILL)
    assert killed.returncode == -signal.SIGKILL
    for folder in (cut_short, run):
        pipelines.probe(folder, only="curve,baselines", detectors="logistic", collars=10)
    assert_same_run(cut_short, run)
