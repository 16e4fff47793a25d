"""Model folders as people really have them."""

import shutil
import threading
import zipfile
from pathlib import PurePosixPath

import pytest
import torch
import transformers.modeling_utils
from safetensors.torch import load_file

from turnprobe.extract import UserError
from turnprobe.extract.encoders.loading import load_encoder, load_pretrained
from turnprobe.extract.encoders.zipformer.checkpoint import _encoder_tensors

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 377607901\n"


@pytest.fixture
def folder(tiny_encoder, tmp_path):
    return shutil.copytree(tiny_encoder, tmp_path / "model")


@pytest.mark.parametrize("with_base", [True, False])
def test_an_adapter_is_not_passed_over(folder, with_base):
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    if not with_base:
        (folder / "config.json").unlink()
    with pytest.raises(UserError, match="merge_and_unload"):
        load_encoder(str(folder))


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin", "pretrained.pt"])
def test_a_git_lfs_pointer_is_named_as_one(folder, name):
    (folder / "model.safetensors").unlink()
    (folder / name).write_text(POINTER)
    with pytest.raises(UserError, match=f"{name} is a Git LFS pointer"):
        load_encoder(f"zipformer:{folder / name}" if name.endswith(".pt") else str(folder))


def test_a_hub_model_with_only_a_bin_file_is_not_sent_for_conversion(folder, monkeypatch):
    weights, library, contacted = folder / "pytorch_model.bin", transformers.modeling_utils, []
    torch.save(load_file(folder / "model.safetensors"), weights)
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(library, "is_offline_mode", lambda: False)
    monkeypatch.setattr(library, "cached_file", lambda _, name, **__: str(weights) if name == weights.name else None)
    monkeypatch.setattr(library, "has_file", lambda *_, **__: False)
    monkeypatch.setattr(library, "auto_conversion", lambda *_, **__: contacted.append(True))
    config = transformers.AutoConfig.from_pretrained(folder)
    load_pretrained(transformers.Wav2Vec2Model, "owner/model", "failed", config=config)
    assert not contacted
    assert "Thread-auto_conversion" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("module", [b"pathlib", b"pathlib._local"])
def test_a_training_checkpoint_loads_whichever_python_saved_its_paths(module, tmp_path):
    torch.save({"model": {"encoder.weight": torch.ones(2)}, "exp_dir": PurePosixPath("exp")}, tmp_path / "saved.pt")
    with zipfile.ZipFile(tmp_path / "saved.pt") as saved, zipfile.ZipFile(tmp_path / "epoch-1.pt", "w") as changed:
        for name in saved.namelist():
            here = PurePosixPath.__module__.encode() + b"\nPurePosixPath"
            changed.writestr(name, saved.read(name).replace(here, module + b"\nPosixPath"))
    assert list(_encoder_tensors(tmp_path / "epoch-1.pt")) == ["encoder.weight"]
