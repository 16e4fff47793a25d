"""The wav2vec2 family: wav2vec2 and its conformer, HuBERT, WavLM, data2vec-audio, UniSpeech and w2v-BERT."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence

from turnprobe.extract.devices import torch_threads
from turnprobe.extract.encoders import cpu_kernels
from turnprobe.extract.encoders.protocol import FRONT_END, TRANSFORMERS, Options, States, block_submodules
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Timing

_BERT, _CONFORMER = "wav2vec2-bert", "wav2vec2-conformer"
MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat", _BERT, _CONFORMER)

_BERT_WINDOW_MS, _BERT_HOP_MS = 25, 10
_CPU_PIECE_FRAMES = 100

# WavLM's own attention sets this off, and is right all the same.
warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")


class Wav2Vec2:
    """Runs the front end cut by cut, since padding would reach every state through its norms and convolutions."""

    sample_rate = SAMPLE_RATE
    checked_against: str | None = TRANSFORMERS

    def __init__(self, model: Any, extractor: Any, options: Options) -> None:
        self.model = model
        self.layers = [str(number) for number in range(len(model.encoder.layers) + 1)]
        self._extractor = extractor
        self._reads_mel = model.config.model_type == _BERT
        self._is_conformer = model.config.model_type in (_BERT, _CONFORMER)  # Its blocks know their own positions.
        # Middle layers magnify its rounding in about one cut in fifty, too rarely for the check to meet.
        self.fragile_submodules: tuple[str, ...] = () if self._reads_mel else (FRONT_END,)
        for module in model.modules():
            if parametrize.is_parametrized(module, "weight"):
                with torch_threads(1):  # The weight's norm would round differently for each number of threads.
                    parametrize.remove_parametrizations(module, "weight")
                module.weight = nn.Parameter(module.weight, requires_grad=False)  # A frozen one is left as a buffer.
        for block in model.encoder.layers if model.config.model_type == "wavlm" else ():
            block.attention.register_forward_pre_hook(_frames_first)

    def dims(self, layer: str) -> int:
        return self.model.config.hidden_size

    def timing(self, layer: str) -> Timing:
        if self._reads_mel:
            stacked = self._extractor.stride
            return Timing(1000 / (stacked * _BERT_HOP_MS), (_BERT_WINDOW_MS + (stacked - 1) * _BERT_HOP_MS) / 2)
        field, hop = self._field_and_hop()
        return Timing(SAMPLE_RATE / hop, 1000 * field / 2 / SAMPLE_RATE)

    def available_ms(self, layer: str, count: int) -> None:
        return None

    def padded_seconds(self, seconds: float) -> float:
        return seconds

    def submodules(self, layer: str) -> dict[str, list[nn.Module]]:
        if layer != "0":
            block = self.model.encoder.layers[int(layer) - 1]
            return block_submodules(layer, block.self_attn if self._is_conformer else block.attention, block)
        if self._reads_mel:
            return {}
        # The second convolution is half of the front end's work, and a twentieth of its rounding error.
        _, second, *later = self.model.feature_extractor.conv_layers
        positions = {} if self._is_conformer else {"positions": [self.model.encoder.pos_conv_embed]}
        return {FRONT_END: later, "second convolution": [second]} | positions

    def states(self, batch: Sequence[Floats], layers: Sequence[str]) -> list[States]:
        inputs = [self._front_end(samples) for samples in batch]
        counts = [len(frames) for frames in inputs]
        padded = pad_sequence(inputs, batch_first=True)
        real = (torch.arange(max(counts)) < torch.tensor(counts)[:, None]).to(padded.device)
        hidden = [padded, *run_blocks(self.model, padded, real, 0, max(map(int, layers)))]
        return [{layer: hidden[int(layer)][row, :count] for layer in layers} for row, count in enumerate(counts)]

    def reference(self, samples: Floats) -> States:
        hidden = self.model(self._features(samples)[None], output_hidden_states=True).hidden_states
        return {layer: states[0] for layer, states in zip(self.layers, hidden, strict=True)}

    def _field_and_hop(self) -> tuple[int, int]:
        """Return how many samples the convolutions read for a frame, and how many lie between frames."""
        kernels, strides = self.model.config.conv_kernel, self.model.config.conv_stride
        field = 1 + sum((kernel - 1) * math.prod(strides[:depth]) for depth, kernel in enumerate(kernels))
        return field, math.prod(strides)

    def _features(self, samples: Floats) -> Tensor:
        """Return the waveform as the model's own extractor prepares it, or w2v-BERT's stacked log-mel frames."""
        features = self._extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True)
        values = features["input_features" if self._reads_mel else "input_values"]
        return values[features["attention_mask"].bool()].to(self.model.device)

    def _front_end(self, samples: Floats) -> Tensor:
        frames = self._features(samples)
        if not self._reads_mel:
            frames = self._convolve(frames)
        with torch.autocast(frames.device.type, enabled=False):
            projected = self.model.feature_projection(frames[None])
        hidden = projected[0] if isinstance(projected, tuple) else projected
        if not self._is_conformer:
            hidden = hidden + self.model.encoder.pos_conv_embed(hidden)
            if "StableLayerNorm" not in type(self.model.encoder).__name__:
                hidden = self.model.encoder.layer_norm(hidden)
        return hidden[0]

    def _convolve(self, waveform: Tensor) -> Tensor:
        """Return the feature encoder's (frames, channels). On a CPU it goes in pieces that stay in cache."""
        first, *later = self.model.feature_extractor.conv_layers
        (field, hop), (kernel,), (stride,) = self._field_and_hop(), first.conv.kernel_size, first.conv.stride
        in_float32 = partial(torch.autocast, waveform.device.type, enabled=False)
        with in_float32():
            first_outputs = _first_convolution(first, waveform.unfold(0, kernel, stride))
        count = (len(waveform) - field) // hop + 1
        size = _CPU_PIECE_FRAMES if waveform.is_cpu else count
        pieces = []
        for start in range(0, count, size):
            last_sample = (min(start + size, count) - 1) * hop + field
            with in_float32():
                frames = first_outputs(slice(start * hop // stride, (last_sample - kernel) // stride + 1)).T[None]
            for layer in later:
                frames = layer(frames)
            pieces.append(frames[0].T.float())
        return torch.cat(pieces)


def additive_mask(real: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(real, dtype=dtype).masked_fill(~real, -torch.inf)[:, None, None]


def run_blocks(model: Any, hidden: Tensor, real: Tensor, first: int, last: int) -> Iterator[Tensor]:
    """Yield the layers after `first`, up to `last`, from layer `first` of a padded batch."""
    encoder, (cuts, frames) = model.encoder, real.shape
    arguments: dict[str, Any] = {"attention_mask": additive_mask(real, hidden.dtype)}
    if model.config.model_type == _BERT:
        arguments |= {"conv_attention_mask": real, "relative_position_embeddings": _positions(encoder, hidden)}
    elif model.config.model_type == _CONFORMER:
        arguments |= {"relative_position_embeddings": _positions(encoder, hidden)}
    elif model.config.model_type == "wavlm":
        first_attention = encoder.layers[0].attention  # It alone holds the position bias.
        bias = first_attention.to(hidden.device).compute_bias(frames, frames)
        arguments = {"attention_mask": real, "position_bias": bias.repeat(cuts, 1, 1)}
    for block in encoder.layers[first:last]:
        runnable = partial(_conformer_block, block, real) if model.config.model_type == _CONFORMER else block
        hidden = runnable(hidden, **arguments)
        hidden = hidden[0] if isinstance(hidden, tuple) else hidden
        yield hidden


def _positions(encoder: Any, hidden: Tensor) -> Tensor | None:
    """The library keeps its last answer, which threads would share, and which training cannot take from validation."""
    if encoder.embed_positions is None:
        return None
    afresh = copy.copy(encoder.embed_positions)
    afresh.cached_sequence_length = None
    return afresh(hidden).to(hidden.device)


def _conformer_block(block: Any, real: Tensor, hidden: Tensor, **arguments: Any) -> Tensor:
    """The library's own would convolve over the padding."""
    hidden = hidden + block.ffn1(block.ffn1_layer_norm(hidden)) / 2
    hidden = hidden + block.self_attn_dropout(block.self_attn(block.self_attn_layer_norm(hidden), **arguments)[0])
    module = block.conv_module
    gated = module.glu(module.pointwise_conv1(module.layer_norm(hidden).mT)) * real[:, None]
    convolved = module.pointwise_conv2(module.activation(module.batch_norm(module.depthwise_conv(gated))))
    hidden = hidden + module.dropout(convolved).mT
    return block.final_layer_norm(hidden + block.ffn2(block.ffn2_layer_norm(hidden)) / 2)


def _frames_first(attention: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Lay a batch out as WavLM's attention reads it. Otherwise torch copies its weights once for every frame."""
    hidden, *others = arguments
    return hidden.transpose(0, 1).contiguous().transpose(0, 1), *others


def _first_convolution(layer: Any, patches: Tensor) -> Callable[[slice], Tensor]:
    """Return a function that gives the layer's (frames, channels) for any stretch of its patches."""
    norm, weight, bias = layer.layer_norm, layer.conv.weight[:, 0], layer.conv.bias
    if not isinstance(norm, nn.GroupNorm):
        return lambda stretch: layer.activation(norm(functional.linear(patches[stretch], weight, bias)))
    # Each channel's variance over time follows from the patches' small covariance, so the norm folds into the weights.
    centred = patches - patches.mean(dim=0)
    wide_patches, wide_weight = (
        tensor.to("cpu" if tensor.is_mps else tensor.device).double() for tensor in (centred, weight)
    )
    variance = ((wide_weight @ (wide_patches.T @ wide_patches / len(patches))) * wide_weight).sum(dim=1)
    folded = weight * (norm.weight * (variance + norm.eps).rsqrt().to(weight))[:, None]
    if cpu_kernels.is_gelu(layer.activation):
        return lambda stretch: cpu_kernels.linear(centred[stretch], folded, norm.bias, gelu=True)
    return lambda stretch: layer.activation(functional.linear(centred[stretch], folded, norm.bias))
