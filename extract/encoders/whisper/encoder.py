"""Whisper's encoder."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from turnprobe.extract.encoders.protocol import FRONT_END, TRANSFORMERS, Options, States, block_submodules
from turnprobe.extract.encoders.whisper import blocks
from turnprobe.extract.encoders.whisper.padding import THINNINGS, Template, ThinPadding
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing

_EDGE_FRAMES = 5  # Past this many, the log-mel windows and convolutions hear nothing of a cut.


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
        padding = options.take("padding", "auto")
        if padding not in ("auto", "exact"):
            raise UserError(f"--encoder-option padding is {padding!r}. Give auto or exact.")
        self.padding_steps = list(THINNINGS) if padding == "auto" and self._window == extractor.chunk_length else []
        self._padding_step: int | None = None
        self._template: Template | None = None

    def thin_padding(self, step: int | None) -> None:
        if step and not self._template:
            self._template = Template.of(self.model.layers, lambda samples: self._front_end([samples]))
        self._padding_step = step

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
        if self._template and self._padding_step:
            paddings = [self._template.thinned(cut, self._frame_count(cut), self._padding_step) for cut in batch]
            return [
                self._states([samples], layers, padding)[0] for samples, padding in zip(batch, paddings, strict=True)
            ]
        return [
            states for _, alike in groupby(batch, self._padded_samples) for states in self._states(list(alike), layers)
        ]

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

    def _states(self, batch: list[Floats], layers: Sequence[str], padding: ThinPadding | None = None) -> list[States]:
        counts, depth = [self._frame_count(samples) for samples in batch], max(map(int, layers))
        hidden, floor = self._front_end(batch, padding)
        kept = [hidden[:, : max(counts)]]
        for number, block in enumerate(self.model.layers[:depth]):
            # Nothing reads the padding's states after the last block, so there it only supplies keys and values.
            query, key, value = blocks.project(block, hidden, max(counts) if number == depth - 1 else hidden.shape[1])
            if padding:
                key, value = padding.filled(number, floor, key, value)
            hidden = blocks.finish(block, hidden, query, key, value)
            kept.append(hidden[:, : max(counts)].clone())
        if depth == len(self.model.layers):
            kept[-1] = self.model.layer_norm(kept[-1])
        return [{layer: kept[int(layer)][row, :count] for layer in layers} for row, count in enumerate(counts)]

    def _front_end(self, batch: list[Floats], padding: ThinPadding | None = None) -> tuple[Tensor, float]:
        """Return layer 0 at the positions that are computed, and the log-mel value of the padding.

        Over the padding, the convolutions give one constant.
        """
        window = self._padded_samples(batch[0]) // self._hop
        heard = min(max(map(self._frame_count, batch)) + _EDGE_FRAMES, window)
        log_mel = self._log_mel(batch, heard * self._hop)
        convolved = functional.gelu(self.model.conv2(functional.gelu(self.model.conv1(log_mel)))).mT
        positions = padding.positions if padding else torch.arange(window)
        rows = torch.where(positions == window - 1, heard - 1, positions.clamp(max=heard - 2))
        return convolved[:, rows] + self.model.embed_positions.weight[positions], float(log_mel[0, 0, -1])

    def _padded_samples(self, samples: Floats) -> int:
        return math.ceil(round(self.padded_seconds(len(samples) / SAMPLE_RATE) * SAMPLE_RATE) / self._hop) * self._hop

    def _frame_count(self, samples: Floats) -> int:
        return math.ceil(len(samples) / self._hop)

    def _log_mel(self, batch: Sequence[Floats], length: int | None = None) -> Tensor:
        device = self.model.device
        stft_device = str(device) if device.type == "cuda" else "cpu"
        with torch.autocast(device.type, enabled=False):
            features = self._extractor(
                list(batch),
                sampling_rate=SAMPLE_RATE,
                return_tensors="pt",
                device=stft_device,
                max_length=length or self._padded_samples(batch[0]),
            )
        return features["input_features"].to(device)
