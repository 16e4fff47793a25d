"""Reading a checkpoint, and the network's sizes from its tensors."""

import argparse
import itertools
import pickle
import re
from pathlib import Path, PurePosixPath

import torch
from huggingface_hub import hf_hub_download, list_repo_files
from safetensors import SafetensorError
from torch import Tensor

from turnprobe.extract.encoders.weight_files import refuse_lfs_pointers
from turnprobe.extract.encoders.zipformer.blocks import LayerSizes
from turnprobe.extract.encoders.zipformer.network import Network, StackSizes
from turnprobe.extract.errors import UserError

# A layer's own `bypass_scale` is left over from an earlier design, and nothing reads it.
_UNUSED = re.compile(r".*layers\.\d+\.bypass_scale")
_HUB_FILES = ("model.pt", "pretrained.pt", "model.safetensors")
# Python 3.13 alone pickles paths as of `pathlib._local`. Nothing reads them, so one class stands for all.
_PATHS = [
    (PurePosixPath, f"{module}.{name}")
    for module in ("pathlib", "pathlib._local")
    for name in ("PosixPath", "PurePosixPath", "WindowsPath", "PureWindowsPath")
]


def find_checkpoint(source: str) -> tuple[Path, str | None]:
    """Return the file that `source` names, and its revision if that is `owner/repository[/file]` on the hub."""
    if Path(source).is_file():
        return Path(source), None
    repository, file = "/".join(source.split("/")[:2]), "/".join(source.split("/")[2:])
    try:
        files = [file] if file else [name for name in list_repo_files(repository) if Path(name).name in _HUB_FILES]
        if len(files) != 1:
            raise UserError(f"{source} has {len(files)} checkpoints of a usual name. Give one, as in {source}/FILE.")
        path = Path(hf_hub_download(repository, files[0]))
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{source} is not a file, and cannot be fetched from the hub: {cause} Check the name."
        ) from error
    return path, path.parents[len(Path(files[0]).parts) - 1].name


def load_network(path: Path, position_head_dim: int, trained: bool) -> Network:
    """Build the network that the tensors describe. Unless `trained`, it keeps its random weights."""
    tensors = _encoder_tensors(path)

    def shape(name: str) -> torch.Size:
        if name not in tensors or not tensors[name].ndim:
            raise UserError(f"{path} has no usable tensor {name}. Give a whole Zipformer2 checkpoint.")
        return tensors[name].shape

    def count(pattern: str) -> int:
        return 1 + max((int(found[1]) for name in tensors if (found := re.match(pattern, name))), default=0)

    stacks = []
    for number in range(count(r"encoder\.encoders\.(\d+)\.")):
        stack = f"encoder.encoders.{number}."
        factor = (
            shape(f"{stack}downsample.bias")[0] if any(name.startswith(f"{stack}encoder.") for name in tensors) else 1
        )
        layers = f"{stack}encoder.layers." if factor > 1 else f"{stack}layers."
        first = f"{layers}0."
        positions = shape(f"{first}self_attn_weights.linear_pos.weight")
        heads = max(positions[0] // position_head_dim, 1)
        causal = any(name.startswith(f"{first}conv_module1.depthwise_conv.causal_conv") for name in tensors)
        kernel_weight = "chunkwise_conv.weight" if causal else "weight"
        sizes = LayerSizes(
            width=shape(f"{first}norm.bias")[0],
            heads=heads,
            query=max((shape(f"{first}self_attn_weights.in_proj.bias")[0] // heads - position_head_dim) // 2, 1),
            value=shape(f"{first}self_attn1.in_proj.bias")[0] // heads,
            position=position_head_dim,
            position_embedding=positions[-1],
            feedforward=shape(f"{first}feed_forward2.in_proj.bias")[0],
            kernel=shape(f"{first}conv_module1.depthwise_conv.{kernel_weight}")[-1],
            causal=causal,
        )
        stacks.append(StackSizes(count(rf"{re.escape(layers)}(\d+)\."), factor, sizes))

    with torch.device("meta" if trained else "cpu"):
        network = Network(stacks)
    stored_as = {name: _stored_name(name, stacks) for name in network.state_dict()}
    for name, expected in network.state_dict().items():
        if (found := tensors.get(stored_as[name])) is None or found.shape != expected.shape:
            problem = (
                "is missing" if found is None else f"has the shape {tuple(found.shape)}, not {tuple(expected.shape)}"
            )
            raise UserError(f"{path}: the tensor {stored_as[name]} {problem}. Give a whole Zipformer2 checkpoint.")
    if extra := next(itertools.filterfalse(_UNUSED.fullmatch, sorted(set(tensors) - set(stored_as.values()))), None):
        raise UserError(f"{path}: the tensor {extra} has no place in a Zipformer2. Give a checkpoint of that design.")
    if trained:
        network.load_state_dict({name: tensors[stored].float() for name, stored in stored_as.items()}, assign=True)
    return network


def _stored_name(name: str, stacks: list[StackSizes]) -> str:
    """Checkpoints keep a downsampled stack's layers one level deeper."""
    if (found := re.match(r"encoders\.(\d+)\.layers\.", name)) and stacks[int(found[1])].factor > 1:
        name = name.replace(".layers.", ".encoder.layers.", 1)
    return name if name.startswith("encoder_embed.") else f"encoder.{name}"


def _encoder_tensors(path: Path) -> dict[str, Tensor]:
    try:
        # Training checkpoints also hold their settings, some of them paths.
        with torch.serialization.safe_globals([*_PATHS, argparse.Namespace]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError, SafetensorError) as error:
        refuse_lfs_pointers([path])
        raise UserError(
            f"{path} is not a checkpoint of plain tensors, the only kind that is safe to load. Give the pretrained.pt "
            "or model.pt that the recipe's export writes, not a TorchScript or ONNX file."
        ) from error
    weights = content.get("model", content) if isinstance(content, dict) else {}
    named = {str(name).removeprefix("module."): tensor for name, tensor in weights.items()}
    return {n: t for n, t in named.items() if n.startswith(("encoder.", "encoder_embed.")) and isinstance(t, Tensor)}
