"""Whisper's encoder."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from turnprobe.extract.encoders import cpu_kernels
from turnprobe.extract.encoders.protocol import FRONT_END, TRANSFORMERS, Options, States, block_submodules
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing


class Whisper:
    fragile_submodules: tuple[str, ...] = ()
    sample_rate = SAMPLE_RATE
    checked_against: str | None = TRANSFORMERS

    def __init__(self, model: Any, extractor: Any, options: Options) -> None:
        self.model = model.encoder
        self.layers = [str(number) for number in range(len(self.model.layers) + 1)]
        self._extractor = extractor
        self._hop = 2 * extractor.hop_length
        self._window = options.number("window", float(extractor.chunk_length), 0.02, extractor.chunk_length)

    def dims(self, layer: str) -> int:
        return self.model.config.d_model

    def timing(self, layer: str) -> Timing:
        return Timing(frame_rate=SAMPLE_RATE / self._hop, offset_ms=0)

    def available_ms(self, layer: str, count: int) -> None:
        return None

    def padded_seconds(self, seconds: float) -> float:
        if seconds > self._extractor.chunk_length:
            raise UserError(
                f"A cut lasts {seconds:.1f} s, and this Whisper drops all audio past {self._extractor.chunk_length} s. "
                f"Choose a shorter --tail, or for ASR --longest {self._extractor.chunk_length}, or another encoder."
            )
        return min(math.ceil(seconds / self._window) * self._window, self._extractor.chunk_length)

    def submodules(self, layer: str) -> dict[str, list[nn.Module]]:
        if layer == "0":
            return {FRONT_END: [self.model.conv1, self.model.conv2]}
        block = self.model.layers[int(layer) - 1]
        return block_submodules(layer, block.self_attn, block)

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        alike = [list(group) for _, group in groupby(batch, self._padded_samples)]
        if len(alike) > 1:
            return [states for group in alike for states in self.states(group, layers)]
        counts = [self._frame_count(samples) for samples in batch]
        depth = max(map(int, layers))
        convolved = functional.gelu(self.model.conv2(functional.gelu(self.model.conv1(self._log_mel(batch)))))
        hidden = convolved.mT.contiguous() + self.model.embed_positions.weight[: convolved.shape[2]]
        kept = [hidden[:, : max(counts)]]
        for number, block in enumerate(self.model.layers[:depth], start=1):
            # Nothing reads the padding's states after the last block, so there it only supplies keys and values.
            hidden = _block(block, hidden, queries=max(counts) if number == depth else hidden.shape[1])
            kept.append(hidden[:, : max(counts)].clone())
        if depth == len(self.model.layers):
            kept[-1] = self.model.layer_norm(kept[-1])
        return [{layer: kept[int(layer)][row, :count] for layer in layers} for row, count in enumerate(counts)]

    def reference(self, samples: Floats) -> States:
        log_mel, config, positions = self._log_mel([samples]), self.model.config, self.model.embed_positions
        # transformers takes only the window that the model was made for.
        config.max_source_positions = log_mel.shape[2] // 2
        self.model.embed_positions = nn.Embedding.from_pretrained(positions.weight[: config.max_source_positions])
        try:
            hidden = self.model(log_mel, output_hidden_states=True).hidden_states
        finally:
            config.max_source_positions, self.model.embed_positions = positions.num_embeddings, positions
        return {
            layer: states[0, : self._frame_count(samples)] for layer, states in zip(self.layers, hidden, strict=True)
        }

    def _padded_samples(self, samples: Floats) -> int:
        return math.ceil(round(self.padded_seconds(len(samples) / SAMPLE_RATE) * SAMPLE_RATE) / self._hop) * self._hop

    def _frame_count(self, samples: Floats) -> int:
        return math.ceil(len(samples) / self._hop)

    def _log_mel(self, batch: Sequence[Floats]) -> Tensor:
        device = self.model.device
        stft_device = str(device) if device.type == "cuda" else "cpu"
        with torch.autocast(device.type, enabled=False):
            features = self._extractor(
                list(batch),
                sampling_rate=SAMPLE_RATE,
                return_tensors="pt",
                device=stft_device,
                max_length=self._padded_samples(batch[0]),
            )
        return features["input_features"].to(device)


def _block(block: Any, hidden: Tensor, queries: int) -> Tensor:
    attention = block.self_attn
    normed = block.self_attn_layer_norm(hidden).to(attention.q_proj.weight.dtype)
    query, key, value = (
        projected.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for projected in (attention.q_proj(normed[:, :queries]), attention.k_proj(normed), attention.v_proj(normed))
    )
    with torch.autocast(hidden.device.type, enabled=False):
        attended = cpu_kernels.attend(query, key, value)
    hidden = hidden[:, :queries] + attention.out_proj(attended.transpose(1, 2).flatten(2))
    return hidden + block.fc2(block.activation_fn(block.fc1(block.final_layer_norm(hidden))))
