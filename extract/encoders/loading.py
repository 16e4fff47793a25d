"""From a SPEC to a frozen encoder in float32 on the CPU."""

import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from turnprobe.extract.encoders import fastconformer, wav2vec2
from turnprobe.extract.encoders.custom import Custom
from turnprobe.extract.encoders.mimi import Mimi
from turnprobe.extract.encoders.protocol import Encoder, Options
from turnprobe.extract.encoders.tuning_record import read_record
from turnprobe.extract.encoders.weight_files import refuse_lfs_pointers, weight_files
from turnprobe.extract.encoders.whisper.encoder import Whisper
from turnprobe.extract.encoders.zipformer.checkpoint import find_checkpoint, load_network
from turnprobe.extract.encoders.zipformer.encoder import Zipformer
from turnprobe.extract.errors import UserError

FAMILIES: dict[str, Any] = (
    {"whisper": Whisper, "mimi": Mimi}
    | dict.fromkeys(wav2vec2.MODEL_TYPES, wav2vec2.Wav2Vec2)
    | dict.fromkeys(fastconformer.MODEL_TYPES, fastconformer.FastConformer)
)
_NEVER_RUN = (
    "decoder.", "adapter.", "masked_spec_embed", "ctc_head.", "joint.", "encoder_projector.", "prompt_projector.",
    "quantizer.",
)  # fmt: skip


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
            network = load_network(checkpoint, options.number("pos_head_dim", 4, 1, 64), trained)
            return Zipformer(network, options), revision
        return _from_transformers(source, options, trained)


def _from_transformers(source: str, options: Options, trained: bool) -> tuple[Encoder, str | None]:
    import transformers

    config = load_config(source)
    if config.model_type not in FAMILIES:
        raise UserError(f"{source} is a {config.model_type} model. Choose one of these kinds: {', '.join(FAMILIES)}.")
    extractor = load_pretrained(transformers.AutoFeatureExtractor, source, "does not say how to prepare audio for it")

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
    encoder = FAMILIES[config.model_type](model.eval().requires_grad_(False), extractor, options)
    if extractor.sampling_rate != encoder.sample_rate:
        raise UserError(
            f"{source} expects {extractor.sampling_rate} Hz audio. Choose a {encoder.sample_rate} Hz model of its kind."
        )
    return encoder, revision_of(source)


def revision_of(source: str) -> str | None:
    """Return a loaded model's revision on the hub."""
    import transformers

    if Path(source).is_dir():
        return None
    return Path(transformers.utils.cached_file(source, "config.json", local_files_only=True)).parent.name


def load_config(source: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    _refuse_adapter(source)
    return load_pretrained(transformers.AutoConfig, source, "is not a model that can be loaded")


def _refuse_adapter(source: str) -> None:
    """transformers would load only the base weights, or with peft installed, layers that we do not know."""
    from transformers.utils import find_adapter_config_file

    with suppress(OSError, ValueError):  # Loading the model says what is wrong with its name.
        if find_adapter_config_file(source):
            raise UserError(
                f"{source} holds an adapter, such as a LoRA. Merge it into the base model with peft's "
                "merge_and_unload(), save that in a folder of its own, and give that folder."
            )


def load_pretrained(kind: Any, source: str, failure: str, **options: Any) -> Any:
    # For a model with only pytorch_model.bin, transformers would ask a service to convert it, and download it again.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    try:
        return kind.from_pretrained(source, trust_remote_code=False, **options)
    except (OSError, ValueError, RuntimeError, SafetensorError, pickle.UnpicklingError, EOFError) as error:
        refuse_lfs_pointers(weight_files(Path(source)))
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The encoder {source} {failure}: {cause}\nGive a Hugging Face name such as openai/whisper-tiny, or a "
            "folder with config.json, preprocessor_config.json and the weights."
        ) from error
