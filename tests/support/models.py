"""Small encoders with random weights, saved as transformers saves real ones."""

import os

import numpy as np
import torch
from safetensors.numpy import load_file

from turnprobe.pipelines.device_checks.random_models import designs, random_model

KINDS = list(designs(32))


def save_random_model(kind, folder, change=lambda model: None):
    model, extractor = random_model(kind, 32)
    with torch.no_grad():
        change(model)
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return folder


def change_one_weight(folder):
    """Change a weight of a wav2vec2's first block, and keep the file's size and modification time."""
    path = folder / "model.safetensors"
    weights, content, status = load_file(path), path.read_bytes(), path.stat()
    (matrix,) = (weights[name] for name in weights if name.endswith("layers.0.feed_forward.output_dense.weight"))
    place = content.index(matrix.tobytes())
    path.write_bytes(content[:place] + np.float32(30).tobytes() + content[place + 4 :])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def mimi_states(model, samples):
    """Return (layers, frames, dims) from transformers, for 24 kHz audio."""
    with torch.inference_mode():
        return torch.cat(
            model.encoder(torch.from_numpy(samples)[None, None], output_hidden_states=True).hidden_states
        ).numpy()
