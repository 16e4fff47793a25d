"""Each stand-in against torch's own layer."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from transformers.activations import ACT2FN

from turnprobe.extract.encoders import cpu_kernels


@pytest.mark.parametrize("frames", [1, 63, 64, 65, 200])
@pytest.mark.parametrize(
    "shape",
    [
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": 3, "padding": "same", "bias": False},
        {"kernel_size": 1},
        {"kernel_size": 9, "groups": 4, "padding": 4},
        {"kernel_size": 128, "groups": 2, "padding": 64},
        {"kernel_size": 65, "groups": 2, "padding": 32},
    ],
)
def test_a_packed_convolution_equals_torchs_at_any_length(shape, frames, on_onednn):
    torch.manual_seed(0)
    layer, inputs = nn.Conv1d(8, 16, **shape), torch.randn(2, 8, frames)
    with torch.inference_mode():
        torch.testing.assert_close(cpu_kernels.packed_forwards([layer])[layer](inputs), layer(inputs))


@pytest.mark.parametrize(("activation", "fused"), [("gelu", True), ("gelu_new", False), ("relu", False)])
def test_a_layer_takes_over_only_the_exact_gelu(activation, fused, on_onednn):
    torch.manual_seed(0)
    block, rows = nn.ModuleDict({"fc1": nn.Linear(8, 8), "activation_fn": ACT2FN[activation]}), torch.randn(5, 8)
    forwards = cpu_kernels.packed_forwards(list(block.modules()))
    assert (block.activation_fn in forwards) == fused
    with torch.inference_mode():
        found = forwards.get(block.activation_fn, block.activation_fn)(forwards[block.fc1](rows))
        torch.testing.assert_close(found, block.activation_fn(block.fc1(rows)))


def test_without_avx_512_linear_layers_stay_torchs_and_a_convolution_keeps_its_type(monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_FEATURES", {"avx2": True})
    torch.manual_seed(0)
    conv, inputs = nn.Conv1d(8, 16, 3, stride=2, padding=1), torch.randn(2, 8, 65)
    forwards = cpu_kernels.packed_forwards([conv, nn.Linear(8, 8)])
    assert list(forwards) == [conv]
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        found = forwards[conv](inputs)
    torch.testing.assert_close(found, conv(inputs))


def test_an_untested_torch_is_asked_for_no_private_name(on_onednn, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_IS_TESTED_TORCH", False)
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    conv, inputs = nn.Conv1d(8, 8, 4, padding="valid"), torch.randn(2, 8, 65)
    forwards = cpu_kernels.packed_forwards([conv, nn.Linear(8, 8), nn.Conv1d(8, 8, 3, groups=2)])
    assert list(forwards) == [conv]
    torch.testing.assert_close(forwards[conv](inputs), conv(inputs))


@pytest.mark.parametrize("offset", [0, 128, -128])
def test_attention_in_bfloat16_survives_scores_whose_exponential_would_not(offset):
    torch.manual_seed(0)
    # Small whole numbers keep the scores exact in bfloat16. The first column moves all of them by `offset`.
    query, key, value = torch.randint(-2, 3, (3, 2, 3, 40, 4)).float() * torch.tensor([2, 1, 1]).view(3, 1, 1, 1, 1)
    query[..., 0], key[..., 0] = 2, offset
    found = cpu_kernels.attend(query.bfloat16(), key.bfloat16(), value.bfloat16())
    torch.testing.assert_close(
        found.float(), functional.scaled_dot_product_attention(query, key, value), atol=0.03, rtol=0
    )
