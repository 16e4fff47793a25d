"""From a SPEC to a frozen encoder in float32 on the CPU."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from turnprobe.extract.encoders import fastconformer, wav2vec2
from turnprobe.extract.encoders.custom import Custom
from turnprobe.extract.encoders.protocol import Encoder, Options
from turnprobe.extract.encoders.tuning_record import read_record
from turnprobe.extract.encoders.whisper import Whisper
from turnprobe.extract.encoders.zipformer.checkpoint import find_checkpoint
from turnprobe.extract.encoders.zipformer.encoder import Zipformer
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE

_FAMILIES: dict[str, Any] = (
    {"whisper": Whisper}
    | dict.fromkeys(wav2vec2.MODEL_TYPES, wav2vec2.Wav2Vec2)
    | dict.fromkeys(fastconformer.MODEL_TYPES, fastconformer.FastConformer)
)
_NEVER_RUN = ("decoder.", "adapter.", "masked_spec_embed", "ctc_head.", "joint.", "encoder_projector.")


def load_encoder(spec: str, options: Options | None = None) -> tuple[Encoder, str | None]:
    """Return the encoder, and its revision on the hub."""
    options = options or Options({})
    source = spec.removeprefix("random:")
    trained = source == spec
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0 if trained else options.number("seed", 0, 0, 2**31))
        if source.startswith("python:"):
            if not trained:
                raise UserError(f"{spec}: only your own code can give your encoder random weights. Drop random:.")
            return Custom(source.removeprefix("python:"), options), None
        if source.startswith("zipformer:"):
            checkpoint, revision = find_checkpoint(source.removeprefix("zipformer:"))
            return Zipformer(checkpoint, options, trained), revision
        return _from_transformers(source, options, trained)


def _from_transformers(source: str, options: Options, trained: bool) -> tuple[Encoder, str | None]:
    import transformers

    config = load_config(source)
    if config.model_type not in _FAMILIES:
        raise UserError(f"{source} is a {config.model_type} model. Choose one of these kinds: {', '.join(_FAMILIES)}.")
    extractor = load_pretrained(transformers.AutoFeatureExtractor, source, "does not say how to prepare audio for it")
    if extractor.sampling_rate != SAMPLE_RATE:
        raise UserError(f"{source} expects {extractor.sampling_rate} Hz audio. Choose a {SAMPLE_RATE} Hz model.")

    if trained:
        failure = "has no weights that can be loaded"
        model, report = load_pretrained(
            transformers.AutoModel, source, failure, dtype="float32", output_loading_info=True
        )
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith(_NEVER_RUN)):
            raise UserError(
                f"{source} lacks {len(missing)} of its encoder's weights, such as {missing[0]}, which would leave "
                "those layers random. Use a whole checkpoint."
            )
    else:
        model = transformers.AutoModel.from_config(config, dtype=torch.float32)
    options.given = read_record(source).get("options", {}) | options.given
    encoder = _FAMILIES[config.model_type](model.eval().requires_grad_(False), extractor, options)
    if Path(source).is_dir():
        return encoder, None
    return encoder, Path(transformers.utils.cached_file(source, "config.json", local_files_only=True)).parent.name


def load_config(source: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return load_pretrained(transformers.AutoConfig, source, "is not a model that can be loaded")


def load_pretrained(kind: Any, source: str, failure: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(source, trust_remote_code=False, **options)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The encoder {source} {failure}: {cause}\nGive a Hugging Face name such as openai/whisper-tiny, or a "
            "folder with config.json, preprocessor_config.json and the weights."
        ) from error
