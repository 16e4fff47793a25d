"""FastConformer encoders: transformers' `parakeet`, `nemotron_asr_streaming` and `nemotron3_5_asr`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from turnprobe.extract.encoders.protocol import TRANSFORMERS, Options, States, block_submodules
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing

MODEL_TYPES = (
    "parakeet_ctc", "parakeet_rnnt", "parakeet_tdt", "parakeet_encoder",
    "nemotron_asr_streaming", "nemotron_asr_streaming_encoder", "nemotron3_5_asr",
)  # fmt: skip


class FastConformer:
    fragile_submodules: tuple[str, ...] = ()
    sample_rate = SAMPLE_RATE
    checked_against: str | None = TRANSFORMERS

    def __init__(self, model: Any, extractor: Any, options: Options) -> None:
        self.model = getattr(model, "encoder", model)
        self.layers = [str(number) for number in range(len(self.model.layers) + 1)]
        self._extractor, config = extractor, self.model.config
        self._row_ms = 1000 * extractor.hop_length / SAMPLE_RATE
        self._chunk = 0  # frames that attend to each other, in the streaming kind
        if config.model_type.startswith("nemotron"):
            self._chunk = 1 + options.number("lookahead", config.default_num_lookahead_tokens, 0, 1000)

    def dims(self, layer: str) -> int:
        return self.model.config.hidden_size

    def timing(self, layer: str) -> Timing:
        factor = self.model.config.subsampling_factor
        # The streaming kind pads on the left, so each frame ends at the row where the other kind's is centred.
        return Timing(1000 / (factor * self._row_ms), offset_ms=(1 - factor) * self._row_ms if self._chunk else 0)

    def available_ms(self, layer: str, count: int) -> Floats | None:
        if not self._chunk:
            return None
        chunk = 1 if layer == "0" else self._chunk
        last_row = ((np.arange(count) // chunk + 1) * chunk - 1) * self.model.config.subsampling_factor
        return last_row * self._row_ms + 500 * self._extractor.win_length / SAMPLE_RATE

    def padded_seconds(self, seconds: float) -> float:
        return seconds

    def submodules(self, layer: str) -> dict[str, list[nn.Module]]:
        if layer == "0":
            return {}
        block = self.model.layers[int(layer) - 1]
        return block_submodules(layer, block.self_attn, block)

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        inputs = [self._front_end(samples) for samples in batch]
        counts = [len(frames) for frames in inputs]
        hidden = [pad_sequence(inputs, batch_first=True)]
        steps = torch.arange(max(counts), device=hidden[0].device)
        real = (steps < torch.tensor(counts, device=steps.device)[:, None])[:, None]
        arguments = {"attention_mask": real[:, None].expand(-1, 1, len(steps), -1)}
        if self._chunk:
            back = steps[:, None] // self._chunk - steps // self._chunk
            within = (back >= 0) & (back <= (self.model.config.sliding_window - 1) // self._chunk)
            # Padding attends to itself, since a row with nothing to attend to gives NaN.
            visible = (real[:, None] & within) | (steps[:, None] == steps)
            arguments = {"attention_mask": visible, "all_masked_rows": ~real}
        positions = self.model.encode_positions(hidden[0])
        for block in self.model.layers[: max(map(int, layers))]:
            hidden.append(block(hidden[-1], position_embeddings=positions, **arguments))
        return [{layer: hidden[int(layer)][row, :count] for layer in layers} for row, count in enumerate(counts)]

    def reference(self, samples: Floats) -> States:
        lookahead = {"num_lookahead_tokens": self._chunk - 1} if self._chunk else {}
        output = self.model(*self._log_mel(samples), output_hidden_states=True, **lookahead)
        real = output.attention_mask.bool()
        return {layer: states[real] for layer, states in zip(self.layers, output.hidden_states, strict=True)}

    def _log_mel(self, samples: Floats) -> tuple[Tensor, Tensor]:
        features = self._extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return features["input_features"].to(self.model.device), features["attention_mask"].to(self.model.device)

    def _front_end(self, samples: Floats) -> Tensor:
        with torch.autocast(self.model.device.type, enabled=False), torch.autocast("cpu", enabled=False):
            log_mel, mask = self._log_mel(samples)
            frames = self.model.subsampling(log_mel, mask)[0] * self.model.input_scale
        return frames[: int(self.model._get_subsampling_output_length(mask.sum(dim=-1)))]
