import inspect
import resource
import sys

import pytest

from turnprobe import pipelines
from turnprobe.extract import UserError
from turnprobe.pipelines.study import fitting


def test_a_misspelt_keyword_is_named_with_the_right_one(calls, tmp_path):
    with pytest.raises(UserError, match=r"extract\(\) has no option encoder. Use encoders"):
        pipelines.extract(calls, tmp_path / "run", encoder="openai/whisper-tiny")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "option", "default"),
    [("extract", "tail", 1.3), ("extract", "events", None), ("cuts", "snap", "auto"), ("film", "seeds", 3)],
)
def test_help_shows_the_options_that_a_command_passes_on(name, option, default):
    assert inspect.signature(getattr(pipelines, name)).parameters[option].default == default


def test_running_out_of_memory_is_one_message(extracted, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "inputs_for", lambda *_: bytearray(1 << 62))
    with pytest.raises(UserError, match="not enough memory"):
        pipelines.probe(extracted, out=tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on virtual memory")
@pytest.mark.parametrize("gigabytes", [0.4, 1.2, 2.4, 3.2])
def test_probe_under_ulimit_v_finishes_or_gives_one_message(extracted, tmp_path, turnprobe, gigabytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (int(gigabytes * 1e9),) * 2)

    options = ["--only", "curve", "--encoder", "fbank", "--collar", "10", "--detector", "logistic"]
    done = turnprobe("probe", extracted, "--out", tmp_path, *options, preexec_fn=limit, timeout=300)
    assert "Traceback" not in done.stderr
    assert done.returncode == 0 or (done.returncode == 2 and "ulimit -v" in done.stderr), done.stderr
