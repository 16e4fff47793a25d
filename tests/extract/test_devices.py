import pytest
import torch

from turnprobe.extract import UserError, devices
from turnprobe.pipelines.asr.experiment import checked_preset
from turnprobe.pipelines.encoding.writers import _local_cluster


@pytest.fixture
def v100_and_a100(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(7, 0), (8, 0)][device.index or 0])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: ["V100", "A100"][device.index or 0])
    monkeypatch.setattr(devices, "_run_a_kernel", lambda device: None)


def test_a_gpu_that_the_wheel_has_no_code_for_is_told_which_wheel_has(v100_and_a100, monkeypatch):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(devices, "_run_a_kernel", fail)
    with pytest.raises(UserError, match=r"no code for the V100.*cu126"):
        devices.choose_device(None)


def test_each_gpu_is_asked_for_its_own_half_types(v100_and_a100):
    assert devices.half_types(torch.device("cuda:0")) == ["float16"]
    assert devices.half_types(torch.device("cuda:1")) == ["float16", "bfloat16"]


def test_a_local_cluster_has_a_worker_for_each_gpu_that_it_may_use(v100_and_a100):
    assert [_local_cluster("local", device, 8) for device in (None, "cuda:1", "cpu")] == [(2, 4), (1, 8), (8, 1)]
    assert checked_preset(None, None) == "paper"


def test_a_mac_gets_the_small_preset_and_one_model(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_run_a_kernel", lambda device: None)
    assert checked_preset(None, None) == "small"
    assert _local_cluster("local", None, 8) == (1, 8)
