"""A trained model's folder: `model.json` says how to build it and what it reads, and its weights lie beside that."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.extract.whole_files import replacing
from turnprobe.pipelines.run.files import read_json, write_json
from turnprobe.pipelines.run.sources import Source

DESCRIPTION, WEIGHTS, OWN_ENCODERS = "model.json", "model.safetensors", "encoders"
PROSODY_ENCODER = "prosody_encoder"

_CLASSES = {
    "film": "FilmRecognizer",
    "fusion": "FusionRecognizer",
    "transducer": "Transducer",
    PROSODY_ENCODER: "ProsodyEncoder",
}


def build_model(kind: str, settings: Mapping[str, Any], seed: int = 0) -> Any:
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return getattr(import_module(f"turnprobe.recognizers.{kind}"), _CLASSES[kind])(**settings)


def kind_in(folder: Path) -> str | None:
    return read_json(folder / DESCRIPTION).get("turnprobe_model")


def describe_inputs(cache: Cache, sources: Mapping[str, Source], folder: Path) -> dict[str, Any]:
    """Say how to make a model's inputs from new audio. A prosody encoder is copied in, so that the folder can move."""
    streams = {}
    for stream in map(cache.stream, dict.fromkeys(source.stream for source in sources.values())):
        streams[stream.name] = replace(stream, tuned_on=None).summary()
        if stream.has_encoder and kind_in(Path(stream.spec)) == PROSODY_ENCODER:
            (folder / OWN_ENCODERS / stream.name).mkdir(parents=True, exist_ok=True)
            for file in (DESCRIPTION, WEIGHTS):
                shutil.copyfile(Path(stream.spec) / file, folder / OWN_ENCODERS / stream.name / file)
    return {"inputs": {name: asdict(source) for name, source in sources.items()}, "streams": streams}


def save_model(folder: Path, model: Any, kind: str, settings: Mapping[str, Any], **more: object) -> None:
    from safetensors.torch import save

    with replacing(folder / WEIGHTS) as scratch:
        scratch.write_bytes(save({name: weight.cpu().contiguous() for name, weight in model.state_dict().items()}))
    write_json(folder / DESCRIPTION, {"turnprobe_model": kind, "settings": settings} | more)


def load_model(folder: Path) -> tuple[Any, dict[str, Any]]:
    from safetensors.torch import load_file

    described = read_json(folder / DESCRIPTION)
    if described.get("turnprobe_model") not in _CLASSES:
        raise UserError(f"{folder} is not a model that this turnprobe trained. Give a folder under a run's models/.")
    model = build_model(described["turnprobe_model"], described["settings"])
    try:
        model.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{folder / WEIGHTS} is missing or damaged. Delete {folder}, and train it again.") from error
    return model.eval(), described
