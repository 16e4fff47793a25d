"""Quicker ways to run a frozen model on a CPU.

torch's eager layers lay their weights out for oneDNN again in every call, or leave float32 to MKL, which runs at half
speed on AMD's AVX-512. Without AVX-512, MKL is the quicker. torch's attention gains nothing from bfloat16 without AMX.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Forward = Callable[..., Any]

_FEATURES = torch.cpu.get_capabilities()
# oneDNN is reached through private names of torch, so other versions take torch's own path.
_IS_TESTED_TORCH = torch.__version__.startswith("2.13.")
_TYPICAL_ROWS = 512
_PIECE_FRAMES = 64
# In transformers' modules, a layer's name and that of the activation which alone reads its output.
_ACTIVATION_OF = {"fc1": "activation_fn", "intermediate_dense": "intermediate_act_fn", "conv": "activation"}
_SCORES_AT_ONCE = 1 << 20
_SAFE_TOTAL = 1e20


def can_pack(weight: Tensor) -> bool:
    needs = {torch.float32: "avx512_f", torch.bfloat16: "avx512_bf16"}.get(weight.dtype, "")
    return _IS_TESTED_TORCH and weight.is_cpu and torch.backends.mkldnn.is_available() and bool(_FEATURES.get(needs))


def packed_forwards(modules: Collection[nn.Module]) -> dict[nn.Module, Forward]:
    """Return stand-ins for the modules that have one. A layer takes over the GELU that follows it."""
    packers = {module: packer for module in modules if (packer := _packer_of(module))}
    fused = {
        layer: getattr(owner, activation)
        for owner in modules
        for name, activation in _ACTIVATION_OF.items()
        if (layer := getattr(owner, name, None)) in packers
        and is_gelu(getattr(owner, activation, None))
        and not hasattr(owner, "layer_norm")
    }
    forwards = {layer: packer(layer, layer in fused) for layer, packer in packers.items()}
    return forwards | dict.fromkeys(fused.values(), lambda activated: activated)


def is_gelu(activation: object) -> bool:
    return type(activation).__name__ == "GELUActivation"


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    """Compute in the weight's type, on any device."""
    if can_pack(weight):
        return torch.ops.mkldnn._linear_pointwise(rows.to(weight.dtype), weight, bias, *_ending(gelu))
    with torch.autocast(weight.device.type, enabled=False):
        found = functional.linear(rows.to(weight.dtype), weight, bias)
    return functional.gelu(found) if gelu else found


def elu(values: Tensor) -> Tensor:
    """torch's own spends most of its time in `expm1`, whose extra digits float32 can spare."""
    if not (values.is_cpu and values.dtype == torch.float32):
        return functional.elu(values)
    below_zero = values.clamp(max=0).mul_(math.log2(math.e)).exp2_().sub_(1)
    return torch.maximum(values, below_zero, out=below_zero)


def _packer_of(layer: Any) -> Callable[[Any, bool], Forward] | None:
    """oneDNN lays a convolution's weights out anew for each length, so it never meets more than one."""
    if type(layer) is nn.Linear:
        return _packed_linear if can_pack(layer.weight) else None
    if type(layer) is not nn.Conv1d or layer.padding_mode != "zeros" or layer.dilation != (1,):
        return None
    if layer.groups == 1:
        return _convolution_as_linear if layer.weight.is_cpu else None
    is_grouped = layer.stride == (1,) and layer.groups < layer.in_channels
    return _convolution_in_pieces if is_grouped and can_pack(layer.weight) else None


def _laid_out(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS) if can_pack(weight) else weight


def _packed_linear(layer: nn.Linear, gelu: bool) -> Forward:
    weight = _laid_out(layer.weight)
    return lambda rows: linear(rows, weight, layer.bias, gelu)


def _convolution_as_linear(layer: nn.Conv1d, gelu: bool) -> Forward:
    weight = _laid_out(layer.weight.mT.flatten(1))

    def run(channels: Tensor) -> Tensor:
        patches = _padded_frames(layer, channels).unfold(1, *layer.kernel_size, *layer.stride).mT
        return linear(patches.to(weight.dtype).flatten(2).contiguous(), weight, layer.bias, gelu).mT

    return run


def _convolution_in_pieces(layer: nn.Conv1d, gelu: bool) -> Forward:
    overlap, layout = layer.kernel_size[0] - 1, ([0, 0], [1, 1], [1, 1], layer.groups)
    shape = [1, layer.in_channels, 1, _PIECE_FRAMES + overlap]
    weight = torch.ops.mkldnn._reorder_convolution_weight(layer.weight[:, :, None].contiguous(), *layout, shape)

    def convolve(piece: Tensor) -> Tensor:
        image = piece.contiguous()[:, None].permute(0, 3, 1, 2)
        return torch.ops.mkldnn._convolution_pointwise(image, weight, layer.bias, *layout, *_ending(gelu))[:, :, 0].mT

    def run(channels: Tensor) -> Tensor:
        frames = _padded_frames(layer, channels).to(weight.dtype)
        count = frames.shape[1] - overlap
        pieces = functional.pad(frames, (0, 0, 0, -count % _PIECE_FRAMES)).unfold(1, shape[-1], _PIECE_FRAMES).mT
        return torch.cat([convolve(piece) for piece in pieces.unbind(1)], dim=1)[:, :count].mT

    return run


def _padded_frames(layer: nn.Conv1d, channels: Tensor) -> Tensor:
    """Return (cuts, frames, channels)."""
    if isinstance(layer.padding, str):
        total = layer.kernel_size[0] - 1 if layer.padding == "same" else 0
        padding = (total // 2, total - total // 2)
    else:
        padding = (layer.padding[0], layer.padding[0])
    return functional.pad(channels.mT, (0, 0, *padding)) if any(padding) else channels.mT


def _ending(gelu: bool) -> tuple[str, list[float], str]:
    return ("gelu", [], "none") if gelu else ("none", [], "")


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Take and give (cuts, heads, frames, dims), as `scaled_dot_product_attention` does, on any device."""
    if not (query.is_cpu and query.dtype == torch.bfloat16) or _FEATURES.get("amx_bf16"):
        return functional.scaled_dot_product_attention(query, key, value)
    step = max(_SCORES_AT_ONCE // (query.shape[2] * key.shape[2]), 1)  # Few enough heads to stay in cache.
    tensors = (tensor.flatten(0, 1).split(step) for tensor in (query * query.shape[-1] ** -0.5, key, value))
    return torch.cat([_attend_heads(*heads) for heads in zip(*tensors, strict=True)]).unflatten(0, query.shape[:2])


def _attend_heads(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    # bfloat16 has float32's range, so scores seldom need their maximum taken off, which is half of softmax's work.
    weights = (query @ key.mT).exp_()
    totals = weights.sum(dim=-1, keepdim=True)
    least, most = totals.aminmax()
    if least > 1 / _SAFE_TOTAL and most < _SAFE_TOTAL:
        return weights @ value / totals
    return (query @ key.mT).softmax(dim=-1) @ value
