"""The encoder of the Mimi codec: causal convolutions down to 25 Hz, then a transformer over a window of the past."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from turnprobe.extract.encoders import cpu_kernels
from turnprobe.extract.encoders.protocol import FRONT_END, TRANSFORMERS, Options, States, block_submodules
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats, Timing

# The first stages hold many values a second and few weights, so on a CPU they go in pieces that stay in cache.
_EARLY_LAYERS, _CPU_PIECE_FRAMES = 7, 4


@dataclass
class Memory:
    """What the audio so far leaves for the audio to come."""

    frames: int = 0
    past: dict[nn.Module, Tensor] = field(default_factory=dict)  # a convolution's inputs, or keys and values


class Mimi:
    fragile_submodules: tuple[str, ...] = ()
    checked_against: str | None = TRANSFORMERS

    def __init__(self, model: Any, extractor: Any, options: Options) -> None:
        self._config = config = model.config
        if not config.use_causal_conv or config.pad_mode != "constant" or config.audio_channels != 1:
            raise UserError("This Mimi is not causal, mono and padded with zeros, as kyutai/mimi is. Give one that is.")
        self._convolutions = next(module for module in model.modules() if type(module).__name__ == "MimiEncoder")
        self._transformer = model.encoder_transformer
        self.model: nn.Module = nn.ModuleList([self._convolutions, self._transformer])
        self.layers = [str(number) for number in range(len(self._transformer.layers) + 1)]
        self.sample_rate, self._hop = config.sampling_rate, math.prod(config.upsampling_ratios)

    def dims(self, layer: str) -> int:
        return self._config.hidden_size

    def timing(self, layer: str) -> Timing:
        return Timing(self.sample_rate / self._hop, offset_ms=500 * self._hop / self.sample_rate)

    def available_ms(self, layer: str, count: int) -> Floats:
        return self.timing(layer).ends_ms(count)

    def padded_seconds(self, seconds: float) -> float:
        return seconds

    def submodules(self, layer: str) -> dict[str, list[nn.Module]]:
        if layer == "0":
            layers = list(self._convolutions.layers)
            first = {"first convolution": layers[:1], "early convolutions": layers[1:_EARLY_LAYERS]}
            return first | {FRONT_END: layers[_EARLY_LAYERS:]}
        block = self._transformer.layers[int(layer) - 1]
        return block_submodules(layer, block.self_attn, block)

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        """No frame reads ahead, so padding needs no mask."""
        counts = [math.ceil(len(samples) / self._hop) for samples in batch]
        padded = np.zeros((len(batch), max(counts) * self._hop), np.float32)
        for row, samples in zip(padded, batch, strict=True):
            row[: len(samples)] = samples
        hidden = self._advance(padded, max(map(int, layers)), Memory())
        return [{layer: hidden[int(layer)][row, :count] for layer in layers} for row, count in enumerate(counts)]

    def new_memory(self) -> Memory:
        return Memory()

    def resume(self, samples: Floats, layers: Sequence[str], memory: Memory) -> States:
        hidden = self._advance(samples[None], max(map(int, layers)), memory)
        return {layer: hidden[int(layer)][0] for layer in layers}

    def reference(self, samples: Floats) -> States:
        hidden = [self._convolutions(torch.from_numpy(samples)[None, None].to(self._device)).mT]
        hooks = [
            block.register_forward_hook(lambda _, __, output: hidden.append(output))
            for block in self._transformer.layers
        ]
        try:
            self._transformer(hidden[0], use_cache=False)
        finally:
            for hook in hooks:
                hook.remove()
        return {layer: states[0] for layer, states in zip(self.layers, hidden, strict=True)}

    @property
    def _device(self) -> torch.device:
        return self._transformer.layers[0].input_layernorm.weight.device

    def _advance(self, samples: Floats, depth: int, memory: Memory) -> list[Tensor]:
        """Return the layers up to `depth`, each (cuts, frames, dims), for (cuts, samples) in whole frames."""
        waveform, layers = torch.from_numpy(samples).to(self._device)[..., None], list(self._convolutions.layers)
        pieces = waveform.split(_CPU_PIECE_FRAMES * self._hop, dim=1) if waveform.is_cpu else [waveform]
        early = torch.cat([_convolve(layers[:_EARLY_LAYERS], piece, memory) for piece in pieces], dim=1)
        hidden = [_convolve(layers[_EARLY_LAYERS:], early, memory).float()]

        window, first, end = self._config.sliding_window, memory.frames, memory.frames + hidden[0].shape[1]
        now, heard = (torch.arange(start, end, device=self._device) for start in (first, max(first - window, 0)))
        visible = (heard <= now[:, None]) & (heard > now[:, None] - window)
        rotation = self._transformer.rotary_emb(hidden[0], now[None])
        for block in self._transformer.layers[:depth]:
            attended = self._attend(block.self_attn, block.input_layernorm(hidden[-1]), rotation, visible, memory)
            frames = hidden[-1] + block.self_attn_layer_scale(attended)
            hidden.append(frames + block.mlp_layer_scale(block.mlp(block.post_attention_layernorm(frames))))
        memory.frames = end
        return hidden

    def _attend(
        self, attention: Any, frames: Tensor, rotation: tuple[Tensor, Tensor], visible: Tensor, memory: Memory
    ) -> Tensor:
        query, key, value = (
            projection(frames).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        known = torch.stack([_rotated(key, *rotation), value])
        if attention in memory.past:
            known = torch.cat([memory.past[attention], known], dim=3)
        memory.past[attention] = known[:, :, :, -self._config.sliding_window :]
        with torch.autocast(frames.device.type, enabled=False):
            attended = functional.scaled_dot_product_attention(
                _rotated(query, *rotation), known[0], known[1], visible, enable_gqa=query.shape != key.shape
            )
        return attention.o_proj(attended.transpose(1, 2).flatten(2))


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return (heads * cos + torch.cat([-second, first], dim=-1) * sin).to(heads.dtype)


def _convolve(layers: Sequence[Any], frames: Tensor, memory: Memory) -> Tensor:
    """Run layers of the library's SEANet on (cuts, frames, channels), each padded with what it last read."""
    for layer in layers:
        if hasattr(layer, "block"):
            frames = _convolve([layer.shortcut], frames, memory) + _convolve(layer.block, frames, memory)
        elif hasattr(layer, "conv"):
            (kernel,), (stride,), (dilation,) = layer.conv.kernel_size, layer.conv.stride, layer.conv.dilation
            if overlap := (kernel - 1) * dilation + 1 - stride:
                if layer not in memory.past:
                    memory.past[layer] = frames.new_zeros(len(frames), overlap, frames.shape[2])
                frames = torch.cat([memory.past[layer], frames], dim=1)
                memory.past[layer] = frames[:, -overlap:].clone()
            frames = layer.conv(frames.mT).mT
        elif isinstance(layer, nn.ELU):
            frames = cpu_kernels.elu(frames)
        else:
            frames = layer(frames)
    return frames
