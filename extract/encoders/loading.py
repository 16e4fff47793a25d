"""Loading an encoder from the Hugging Face hub or a folder."""

from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError

from turnprobe.extract.encoders import wav2vec2
from turnprobe.extract.encoders.protocol import Encoder
from turnprobe.extract.encoders.whisper import Whisper
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE

_FAMILIES: dict[str, Any] = {"whisper": Whisper} | dict.fromkeys(wav2vec2.MODEL_TYPES, wav2vec2.Wav2Vec2)
_NEVER_RUN = ("decoder.", "adapter.", "masked_spec_embed")


def load_encoder(source: str) -> tuple[Encoder, str | None]:
    """Return the frozen encoder in float32 on the CPU, and its revision on the hub."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = _load(transformers.AutoConfig, source, "is not a model that can be loaded")
    if config.model_type not in _FAMILIES:
        raise UserError(f"{source} is a {config.model_type} model. Choose one of these kinds: {', '.join(_FAMILIES)}.")
    extractor = _load(transformers.AutoFeatureExtractor, source, "does not say how to prepare audio for it")
    if extractor.sampling_rate != SAMPLE_RATE:
        raise UserError(f"{source} expects {extractor.sampling_rate} Hz audio. Choose a {SAMPLE_RATE} Hz model.")

    model, report = _load(
        transformers.AutoModel, source, "has no weights that can be loaded", dtype="float32", output_loading_info=True
    )
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(_NEVER_RUN)):
        raise UserError(
            f"{source} lacks {len(missing)} of its encoder's weights, such as {missing[0]}, which would leave those "
            "layers random. Use a whole checkpoint."
        )
    encoder = _FAMILIES[config.model_type](model.eval().requires_grad_(False), extractor)
    return encoder, _hub_revision(source)


def _load(kind: Any, source: str, failure: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(source, trust_remote_code=False, **options)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The encoder {source} {failure}: {cause}\nGive a Hugging Face name such as openai/whisper-tiny, or a "
            "folder with config.json, preprocessor_config.json and the weights."
        ) from error


def _hub_revision(source: str) -> str | None:
    if Path(source).is_dir():
        return None
    return Path(transformers.utils.cached_file(source, "config.json", local_files_only=True)).parent.name
