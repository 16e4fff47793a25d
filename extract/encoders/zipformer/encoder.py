"""The Zipformer as an encoder: one masked pass, which gives what chunk-by-chunk streaming gives."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from turnprobe.extract.encoders.protocol import FRONT_END, OWN_CODE, Options, States
from turnprobe.extract.encoders.zipformer.network import WHOLE, Network, StackSizes
from turnprobe.extract.errors import UserError
from turnprobe.extract.fbank import fbank
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing

_FINAL = "final"
_FEWEST_ROWS = 9


class Zipformer:
    fragile_submodules: tuple[str, ...] = ()
    sample_rate = SAMPLE_RATE
    checked_against: str | None = OWN_CODE

    def __init__(self, network: Network, options: Options) -> None:
        self.model: Any = network.eval().requires_grad_(False)
        self._sizes: list[StackSizes] = self.model.sizes
        self.layers = [*(f"stack{number}" for number in range(len(self._sizes))), _FINAL]
        self._chunk = self._left_chunks = WHOLE
        if self._sizes[0].layer.causal:
            chunk, left = options.number("chunk_size", 16, -1, 4096), options.number("left_context", 128, -1, 65_536)
            multiple = int(np.lcm.reduce([2, *(sizes.factor for sizes in self._sizes)]))
            if chunk != -1 and (chunk < 1 or chunk % multiple):
                raise UserError(f"chunk_size is {chunk}. Give a multiple of {multiple}, or -1 for the whole cut.")
            if chunk > 0:
                self._chunk, self._left_chunks = chunk, WHOLE if left < 0 else max(left // chunk, 1)

    def dims(self, layer: str) -> int:
        widths = [sizes.layer.width for sizes in self._sizes]
        return max(widths) if layer == _FINAL else widths[self.layers.index(layer)]

    def timing(self, layer: str) -> Timing:
        return Timing(25, offset_ms=55) if layer == _FINAL else Timing(50, offset_ms=45)

    def available_ms(self, layer: str, count: int) -> Floats | None:
        if self._chunk == WHOLE:
            return None
        last_of_chunk = (np.arange(count) * (2 if layer == _FINAL else 1) // self._chunk + 1) * self._chunk - 1
        return 10 * (2 * last_of_chunk + 14) + 17.5  # where the last log-mel window that it reads ends

    def padded_seconds(self, seconds: float) -> float:
        return seconds

    def submodules(self, layer: str) -> dict[str, list[nn.Module]]:
        if layer == _FINAL:
            return {}
        stack, embedding = self.model.encoders[self.layers.index(layer)], self.model.encoder_embed
        front = {FRONT_END: [embedding.out, *list(embedding.convnext.values())[1:]]} if layer == self.layers[0] else {}
        return {f"attention of {layer}": [block.self_attn_weights for block in stack.layers], layer: [stack]} | front

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        device = self.model.downsample_output.bias.device
        log_mels = (fbank(np.pad(samples, (0, max(160 * _FEWEST_ROWS - len(samples), 0)))) for samples in batch)
        inputs = [self.model.encoder_embed(torch.from_numpy(rows).to(device)) for rows in log_mels]
        counts = [len(frames) for frames in inputs]
        padded, lengths = pad_sequence(inputs, batch_first=True), torch.tensor(counts, device=device)
        depth = 1 + max(map(self.layers.index, layers))
        outputs = islice(self.model.outputs(padded, lengths, self._chunk, self._left_chunks), depth)
        hidden = dict(zip(self.layers, outputs, strict=False))
        return [
            {layer: hidden[layer][row, : (count + 1) // 2 if layer == _FINAL else count] for layer in layers}
            for row, count in enumerate(counts)
        ]

    def reference(self, samples: Floats) -> States:
        return self.states([samples], self.layers)[0]
