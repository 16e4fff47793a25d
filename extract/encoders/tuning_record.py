"""What `finetune` leaves beside a model's weights: whom it saw, and how it should be run."""

import json
import zlib
from pathlib import Path
from typing import Any

from turnprobe.extract.errors import UserError

RECORD = "turnprobe.json"

_SHAPE = ("model_type", "hidden_size", "num_hidden_layers", "conv_kernel", "conv_stride", "do_stable_layer_norm")


def read_record(source: str) -> dict[str, Any]:
    path = Path(source) / RECORD
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is damaged. Restore it, or fine-tune again.") from error


def architecture(config: Any) -> str:
    """Name what two models must share before one can be subtracted from the other."""
    shape = json.dumps([getattr(config, name, None) for name in _SHAPE])
    layers, width = (getattr(config, name, "?") for name in ("num_hidden_layers", "hidden_size"))
    return f"{config.model_type} with {layers} layers of {width} ({zlib.crc32(shape.encode()):08x})"
