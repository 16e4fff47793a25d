"""A transformers encoder whose top layers learn, under a character CTC head, from the cached layer below them."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from turnprobe.extract.encoders import wav2vec2
from turnprobe.extract.encoders.loading import load_config, load_pretrained
from turnprobe.extract.encoders.tuning_record import read_record
from turnprobe.extract.errors import UserError
from turnprobe.recognizers.batches import Batch
from turnprobe.recognizers.ctc import CtcRecognizer, alphabet_of, linear_head
from turnprobe.recognizers.training import Recipe

BELOW = "below"  # the input
WHISPER_HEAD = "ctc_head.safetensors"  # transformers has no Whisper for CTC.
RECIPES = {
    "paper": Recipe(epochs=20, batch=8, accumulate=2, rate=5e-5, warmup=0.1),
    "small": Recipe(epochs=6, batch=4, rate=1e-4, warmup=0.1),
}
# Whisper's layers were never made to spell, and are far more forgiving.
WHISPER_RATE_FACTOR = 4

_NEW_HEAD_GAIN = 8.0


def tunable_config(source: str) -> Any:
    config = load_config(source)
    if config.model_type not in ("whisper", *wav2vec2.MODEL_TYPES):
        raise UserError(f"{source} is a {config.model_type} model. Give Whisper, or one of the wav2vec2 family.")
    return config


class TunedEncoder(CtcRecognizer):
    """It keeps the model's own head if that can spell `texts`."""

    def __init__(self, source: str, texts: Collection[str] = (), top: int = 0) -> None:
        config = tunable_config(source)
        is_whisper = config.model_type == "whisper"
        symbols, blank = _own_symbols(source, config)
        has_head = bool(symbols) and {character for text in texts for character in text} <= set(symbols)
        super().__init__(symbols if has_head else alphabet_of(texts), blank if has_head else 0)
        self.source, self.has_own_head, self.is_whisper = source, has_head, is_whisper

        kind, changes = transformers.AutoModelForSpeechSeq2Seq, {}
        if not is_whisper:
            kind = transformers.AutoModelForCTC
            changes = {} if has_head else {"vocab_size": len(self.alphabet), "pad_token_id": 0}
            changes |= {"add_adapter": False} if getattr(config, "add_adapter", False) else {}
        whole = load_pretrained(
            kind, source, "cannot be loaded", dtype="float32", ignore_mismatched_sizes=True, **changes
        )
        # In a list, torch does not count it as part of this model: checkpoints hold only what learns.
        self._whole = [whole.eval().requires_grad_(False)]
        self.head = (nn.Linear if top else linear_head)(config.hidden_size, len(self.alphabet))
        # A new head has far to go at a rate that suits the layers, so it learns through a gain.
        self._gain = 1.0 if has_head else _NEW_HEAD_GAIN
        if has_head:
            self.head.load_state_dict(
                load_file(Path(source) / WHISPER_HEAD) if is_whisper else whole.lm_head.state_dict()
            )
        else:
            self.head.weight.data /= self._gain
            self.head.bias.data /= 1 if top else self._gain
        has_final_norm = is_whisper or type(self._encoder).__name__.endswith(("StableLayerNorm", "ConformerEncoder"))
        # Whisper's last layer is cached after its final norm.
        self.final_norm = self._encoder.layer_norm if has_final_norm and (top or not is_whisper) else nn.Identity()
        self.final_norm.requires_grad_(True)
        self.blocks = self._encoder.layers[len(self._encoder.layers) - top :].requires_grad_(True)

    def forward(self, batch: Batch) -> Tensor:
        hidden, real = batch.inputs[BELOW].float(), batch.real()
        if self.is_whisper:
            for block in self.blocks:
                hidden = block(hidden, wav2vec2.additive_mask(real, hidden.dtype))
        else:
            below, depth = self._whole[0].base_model, len(self._encoder.layers)
            *_, hidden = hidden, *wav2vec2.run_blocks(below, hidden, real, depth - len(self.blocks), depth)
        return self._gain * self.head(self.final_norm(hidden))

    def save(self, folder: Path) -> None:
        whole = self._whole[0].cpu()
        head = {name: self._gain * values.cpu() for name, values in self.head.state_dict().items()}
        if self.is_whisper:
            save_file(head, folder / WHISPER_HEAD)
        else:
            whole.lm_head.load_state_dict(head)
        whole.save_pretrained(folder)
        transformers.AutoFeatureExtractor.from_pretrained(self.source).save_pretrained(folder)
        if not self.is_whisper:
            self._tokenizer(folder).save_pretrained(folder)

    @property
    def _encoder(self) -> Any:
        return self._whole[0].base_model.encoder

    def _tokenizer(self, folder: Path) -> Any:
        if self.has_own_head:
            return transformers.AutoTokenizer.from_pretrained(self.source)
        unused = iter(("<pad>", "<unk>", *(f"<unused{number}>" for number in range(len(self.alphabet)))))
        vocabulary = {symbol.replace(" ", "|") or next(unused): number for number, symbol in enumerate(self.alphabet)}
        (folder / "vocab.json").write_text(json.dumps(vocabulary), encoding="utf-8")
        unknown = "<unk>" if "<unk>" in vocabulary else "<pad>"
        return transformers.Wav2Vec2CTCTokenizer(
            folder / "vocab.json", bos_token=None, eos_token=None, unk_token=unknown
        )


def _own_symbols(source: str, config: Any) -> tuple[list[str], int]:
    """Return what each output of the model's CTC head writes, and the blank's number. Without a head, nothing."""
    if recorded := read_record(source):
        return recorded["alphabet"], recorded["blank"]
    # A head behind an adapter reads other frames than the last layer's.
    if getattr(config, "add_adapter", False) or not any(name.endswith("ForCTC") for name in config.architectures or ()):
        return [], 0
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError, TypeError):
        return [], 0
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    gap = getattr(tokenizer, "word_delimiter_token", "|")
    return [
        " " if token == gap else token.lower() if len(token or "") == 1 else "" for token in tokens
    ], config.pad_token_id
