import gc
import os
import subprocess
import sys
from pathlib import Path

# scikit-learn skips one of its estimator checks unless this is set before scipy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.commands import TURNPROBE
from turnprobe import pipelines
from turnprobe.analysis.report import page
from turnprobe.analysis.report.figures import style
from turnprobe.extract.synthetic.calls import write_calls

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever of our modules are imported, which follows the tests' order.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(autouse=True)
def same_start(monkeypatch):
    """Give each test the same random numbers from torch, and undo what a `python:` encoder adds to the import path."""
    torch.default_generator.manual_seed(0)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture(scope="module", autouse=True)
def old_objects_left_alone():
    """statsmodels' Holm correction collects garbage, which would sweep every imported library each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def quick_pdf_fonts():
    """Embedding TrueType is a third of drawing a report. The tests that run the command line still do it."""
    style.SETTINGS["pdf.fonttype"] = 3


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("TURNPROBE_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("the real recordings are absent; point TURNPROBE_DATA at them")
    return folder


@pytest.fixture(scope="session")
def calls(tmp_path_factory):
    """Six synthetic calls of ten turns: just large enough to probe."""
    folder = tmp_path_factory.mktemp("synthetic") / "calls"
    write_calls(folder, calls=6, turns=10)
    return folder


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from tests.support.models import save_random_model

    return save_random_model("wav2vec2", tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def extracted(calls, tiny_encoder, tmp_path_factory):
    """A finished run. Tests copy it before they change it."""
    run = tmp_path_factory.mktemp("runs") / "extracted"
    pipelines.extract(calls, run, tiny_encoder, precision="float32")
    return run


@pytest.fixture(scope="session")
def asr_extracted(calls, tiny_encoder, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "asr"
    pipelines.extract(calls, run, tiny_encoder, task="asr", precision="float32")
    return run


@pytest.fixture
def on_onednn(monkeypatch):
    """Pack float32 weights even on a CPU where that is the slower way."""
    from turnprobe.extract.encoders import cpu_kernels

    if not cpu_kernels._FEATURES.get("avx2"):
        pytest.skip("needs an x86 CPU with AVX2")
    monkeypatch.setattr(cpu_kernels, "_FEATURES", {**cpu_kernels._FEATURES, "avx512_f": True})


@pytest.fixture(scope="session")
def turnprobe():
    def command(*arguments, **options):
        return subprocess.run([TURNPROBE, *map(str, arguments)], capture_output=True, text=True, **options)

    return command


@pytest.fixture
def plain_report(monkeypatch):
    """Draw a page that is only the tables' text, and one figure. That takes no time, and shows what was drawn."""

    def build_report(results):
        text = "\n".join(table.to_csv(index=False) for table in results.tables.values())
        return text, {"curve.png": text.encode()}

    monkeypatch.setattr(page, "build_report", build_report)
