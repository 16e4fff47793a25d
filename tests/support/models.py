"""Small encoders with random weights, saved as transformers saves real ones."""

import os

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file

_WAVEFORM = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "conv_dim": (16,) * 7,
    "num_conv_pos_embedding_groups": 2,
    "initializer_range": 0.2,
}
_LARGE_STYLE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
_BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
_WHISPER = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 16,
    "init_std": 0.1,
}
_CONFORMER = _BERT | {"subsampling_conv_channels": 8, "initializer_range": 0.2}
_SHORT_CHUNKS = {"default_num_lookahead_tokens": 2, "sliding_window": 10}
KINDS = {
    "wav2vec2": ("wav2vec2", _WAVEFORM),
    "wav2vec2-large": ("wav2vec2", _WAVEFORM | _LARGE_STYLE),
    "hubert": ("hubert", _WAVEFORM),
    "hubert-large": ("hubert", _WAVEFORM | _LARGE_STYLE),
    "wavlm": ("wavlm", _WAVEFORM),
    "wavlm-large": ("wavlm", _WAVEFORM | _LARGE_STYLE),
    "data2vec": ("data2vec-audio", _WAVEFORM),
    "w2v-bert": ("wav2vec2-bert", _BERT),
    "w2v-bert-rotary": ("wav2vec2-bert", _BERT | {"position_embeddings_type": "rotary"}),
    "whisper": ("whisper", _WHISPER),
    "parakeet": ("parakeet_ctc", {"encoder_config": _CONFORMER}),
    "nemotron": ("nemotron_asr_streaming", {"encoder_config": _CONFORMER | _SHORT_CHUNKS, "decoder_hidden_size": 8}),
}


def save_random_model(kind, folder, change=lambda model: None):
    model_type, sizes = KINDS[kind]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **sizes))
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.LayerNorm | torch.nn.GroupNorm) and module.weight is not None:
                module.weight.uniform_(0.5, 1.5)
                module.bias.normal_(0, 0.2)
        change(model)
    model.save_pretrained(folder)
    extractors = {
        "whisper": transformers.WhisperFeatureExtractor,
        "wav2vec2-bert": transformers.SeamlessM4TFeatureExtractor,
        "parakeet_ctc": transformers.ParakeetFeatureExtractor,
        "nemotron_asr_streaming": transformers.NemotronAsrStreamingFeatureExtractor,
    }
    if model_type in extractors:
        extractors[model_type]().save_pretrained(folder)
    else:
        transformers.Wav2Vec2FeatureExtractor(do_normalize=model_type != "wavlm").save_pretrained(folder)
    return folder


def change_one_weight(folder):
    """Change a weight of a wav2vec2's first block, and keep the file's size and modification time."""
    path = folder / "model.safetensors"
    weights, content, status = load_file(path), path.read_bytes(), path.stat()
    (matrix,) = (weights[name] for name in weights if name.endswith("layers.0.feed_forward.output_dense.weight"))
    place = content.index(matrix.tobytes())
    path.write_bytes(content[:place] + np.float32(30).tobytes() + content[place + 4 :])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
