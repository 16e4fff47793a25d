"""A small model of each encoder family, with random weights."""

from typing import Any

import torch
import transformers
from torch import nn

from turnprobe.extract.encoders.zipformer.blocks import LayerSizes
from turnprobe.extract.encoders.zipformer.network import Network, StackSizes

_EXTRACTORS = {
    "whisper": "WhisperFeatureExtractor",
    "wav2vec2-bert": "SeamlessM4TFeatureExtractor",
    "parakeet_ctc": "ParakeetFeatureExtractor",
    "nemotron_asr_streaming": "NemotronAsrStreamingFeatureExtractor",
    "nemotron3_5_asr": "NemotronAsrStreamingFeatureExtractor",
    "mimi": "EncodecFeatureExtractor",
}


def designs(width: int) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return each design's model type and configuration. Weights are large enough for every layer to matter."""
    heads, spread = max(width // 64, 2), 0.2 * (32 / width) ** 0.5
    blocks: dict[str, Any] = {
        "hidden_size": width,
        "num_hidden_layers": 2,
        "num_attention_heads": heads,
        "intermediate_size": 2 * width,
    }
    waveform = blocks | {"conv_dim": (width // 2,) * 7, "num_conv_pos_embedding_groups": 2, "initializer_range": spread}
    large = waveform | {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
    rotary = {"position_embeddings_type": "rotary"}
    whisper = {"d_model": width, "encoder_layers": 2, "encoder_attention_heads": heads, "encoder_ffn_dim": 2 * width}
    whisper |= {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 16}
    conformer = blocks | {"subsampling_conv_channels": 8, "initializer_range": spread}
    chunked = conformer | {"default_num_lookahead_tokens": 2, "sliding_window": 10}
    mimi = blocks | {"num_key_value_heads": heads, "head_dim": width // heads, "num_filters": width // 8}
    mimi |= {"sliding_window": 20, "layer_scale_initial_scale": 1.0, "initializer_range": spread}
    mimi |= {"upsample_groups": width, "num_quantizers": 2, "codebook_size": 4}
    return {
        "wav2vec2": ("wav2vec2", waveform),
        "wav2vec2-large": ("wav2vec2", large),
        "hubert": ("hubert", waveform),
        "hubert-large": ("hubert", large),
        "wavlm": ("wavlm", waveform),
        "wavlm-large": ("wavlm", large),
        "data2vec": ("data2vec-audio", waveform),
        "unispeech": ("unispeech", waveform),
        "unispeech-sat": ("unispeech-sat", large),
        "conformer": ("wav2vec2-conformer", large),
        "conformer-rotary": ("wav2vec2-conformer", waveform | rotary),
        "w2v-bert": ("wav2vec2-bert", blocks),
        "w2v-bert-rotary": ("wav2vec2-bert", blocks | rotary),
        "whisper": ("whisper", whisper | {"init_std": spread / 2}),
        "parakeet": ("parakeet_ctc", {"encoder_config": conformer}),
        "nemotron": ("nemotron_asr_streaming", {"encoder_config": chunked, "decoder_hidden_size": 8}),
        "nemotron-3.5": ("nemotron3_5_asr", {"encoder_config": chunked, "decoder_hidden_size": 8}),
        "mimi": ("mimi", mimi),
    }


def random_model(design: str, width: int) -> tuple[Any, Any]:
    """Return a transformers model and its feature extractor. Its norms are not the identity, as new ones would be."""
    model_type, sizes = designs(width)[design]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **sizes))
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.LayerNorm | nn.GroupNorm) and module.weight is not None:
                module.weight.uniform_(0.5, 1.5)
                module.bias.normal_(0, 0.2)
    if model_type in _EXTRACTORS:
        return model, getattr(transformers, _EXTRACTORS[model_type])()
    return model, transformers.Wav2Vec2FeatureExtractor(do_normalize=design != "wavlm")


def random_zipformer(width: int) -> Network:
    torch.manual_seed(0)
    layer = LayerSizes(
        width,
        heads=2,
        query=8,
        value=6,
        position=4,
        position_embedding=16,
        feedforward=2 * width,
        kernel=7,
        causal=True,
    )
    return Network([StackSizes(1, factor, layer) for factor in (1, 2)])
