import shutil

import pytest


@pytest.fixture
def run(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "run")


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)


@pytest.mark.slow
def test_info_exits_1_on_damage(run, turnprobe):
    healthy = turnprobe("info", run)
    assert (healthy.returncode, "60 cuts by 12 speakers" in healthy.stdout) == (0, True)
    flip_a_byte(run / "cache.zarr/fbank/0/c/0/0")
    assert turnprobe("info", run).returncode == 1
