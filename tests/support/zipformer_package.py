"""The `zipformer` package as an independent answer. `make` puts it in build/reference, apart from its pin on torch."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

FOLDER = Path(__file__).parents[2] / "build/reference/zipformer"

LARGE = {
    "downsampling_factor": (1, 2, 4, 8, 4, 2),
    "encoder_dim": (192, 256, 512, 768, 512, 256),
    "num_encoder_layers": (2, 2, 4, 5, 4, 2),
    "feedforward_dim": (512, 768, 1536, 2048, 1536, 768),
    "num_heads": (4, 4, 4, 8, 4, 4),
    "cnn_module_kernel": (31, 31, 15, 15, 15, 31),
    "query_head_dim": 32,
    "value_head_dim": 12,
    "pos_dim": 48,
}
SMALL = {
    "downsampling_factor": (1, 2, 4, 2),
    "encoder_dim": (32, 64, 48, 40),
    "num_encoder_layers": (1, 2, 1, 1),
    "feedforward_dim": (48, 64, 64, 48),
    "num_heads": (2, 4, 2, 2),
    "cnn_module_kernel": (15, 7, 7, 31),
    "query_head_dim": 8,
    "value_head_dim": 6,
    "pos_dim": 16,
}


def _module(name: str) -> ModuleType:
    """Import a part of the network without the package's own start-up, which needs its training tools."""
    for package in ("zipformer", "zipformer.modules", "zipformer.utils"):
        if package not in sys.modules:
            stand_in = sys.modules[package] = ModuleType(package)
            stand_in.__path__ = [str(FOLDER.parent / package.replace(".", "/"))]
            stand_in.torch_autocast = lambda **options: torch.autocast("cpu", **options)
    return importlib.import_module(f"zipformer.modules.{name}")


class Reference(nn.Module):
    """The package's encoder with seeded random weights, named as in its checkpoints."""

    def __init__(self, sizes: dict, causal: bool = True, chunk: int = 16, left: int = 128) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.chunk, self.left = chunk, left
        self.encoder_embed = _module("subsampling").Conv2dSubsampling(80, sizes["encoder_dim"][0])
        self.encoder = _module("zipformer").Zipformer(
            **sizes, encoder_unmasked_dim=8, causal=causal, chunk_size=[chunk], left_context_frames=[left]
        )
        with torch.no_grad():  # Many start at 0 or 0.5, or so small that a mistake in using them would not show.
            for name, weights in self.named_parameters():
                is_matrix = weights.ndim > 1 and "scale" not in name
                weights += torch.randn_like(weights) * (0.3 / weights[0].numel() ** 0.5 if is_matrix else 0.1)
        self.eval()

    def save(self, path: Path) -> Path:
        torch.save({"model": self.state_dict() | {"joiner.weight": torch.zeros(3)}, "exp_dir": path.parent}, path)
        return path

    @torch.inference_mode()
    def layers(self, log_mel: Tensor) -> list[Tensor]:
        found = []
        hooks = [
            stack.register_forward_hook(lambda _, __, output: found.append(output)) for stack in self.encoder.encoders
        ]
        frames, lengths = self.encoder_embed(log_mel[None], torch.tensor([len(log_mel)]))
        found.append(self.encoder(frames.transpose(0, 1), lengths)[0])
        for hook in hooks:
            hook.remove()
        return [output[:, 0] for output in found]

    @torch.inference_mode()
    def streamed(self, log_mel: Tensor) -> Tensor:
        """Return the final output, computed one whole chunk at a time from caches of the past."""
        caches, edge, outputs = self.encoder.get_init_states(), self.encoder_embed.get_init_states(), []
        for done, rows in enumerate(log_mel.unfold(0, 2 * self.chunk + 13, 2 * self.chunk).mT):
            frames, lengths, edge = self.encoder_embed.streaming_forward(rows[None], torch.tensor([len(rows)]), edge)
            before_the_start = torch.arange(-self.left, self.chunk)[None] < -done * self.chunk
            output, _, caches = self.encoder.streaming_forward(
                frames.transpose(0, 1), lengths, caches, before_the_start
            )
            outputs.append(output[:, 0])
        return torch.cat(outputs)
