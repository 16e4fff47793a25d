"""Words as a stream: a causal language model, whose state at a frame is that of the last word finished by then."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import torch

from turnprobe.extract.corpus.labels import spoken_words
from turnprobe.extract.encoders.loading import load_config, load_pretrained, revision_of
from turnprobe.extract.encoders.protocol import Options
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, SAMPLES_PER_FRAME, Floats, Ints

_CHECK = ("we", "could", "meet", "on", "monday", "or", "later")
_MOVED = 1e-3


class LanguageModel:
    def __init__(self, spec: str, options: Options, device: torch.device) -> None:
        """`spec` is `text:MODEL`, or `random:text:MODEL`."""
        import transformers

        source, self.lag_ms = spec.partition("text:")[2], options.number("lag_ms", 0.0, 0, 5000)
        self.aligner = options.take("align")
        config, failure = load_config(source), "is not a causal language model that can be loaded"
        if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
            raise UserError(
                f"{source} is a {config.model_type} model. Give a causal one, as in text:distilbert/distilgpt2."
            )
        self._tokenizer = load_pretrained(transformers.AutoTokenizer, source, "has no tokenizer that can be loaded")
        with torch.random.fork_rng(devices=[]):
            if spec.startswith("random:"):
                torch.manual_seed(options.number("seed", 0, 0, 2**31))
                whole = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
            else:
                whole = load_pretrained(transformers.AutoModelForCausalLM, source, failure, dtype="float32")
        self.model, self.revision = whole.base_model.eval().requires_grad_(False).to(device), revision_of(source)
        starts = (self._tokenizer.bos_token_id, self._tokenizer.eos_token_id, 0)
        self._start = next(token for token in starts if token is not None)
        self._most_tokens = getattr(config, "max_position_embeddings", None) or np.inf

        short, whole_phrase = self.states([_CHECK[:3], _CHECK])
        self.layers, self.dims = [str(number) for number in range(len(short))], [len(layer[0]) for layer in short]
        if np.abs(short[-1] - whole_phrase[-1][:4]).max() > _MOVED * np.abs(short[-1]).max():
            raise UserError(f"{source} reads the words ahead. Give a causal model, as in text:distilbert/distilgpt2.")

    @torch.inference_mode()
    def states(self, cuts: Sequence[Sequence[str]]) -> list[list[Floats]]:
        """Return each cut's layers as (1 + words, dims): before any word, and at the last token of each."""
        tokens, ends = zip(*map(self._tokens, cuts), strict=True)
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in tokens], batch_first=True)
        real = torch.arange(padded.shape[1]) < torch.tensor([len(ids) for ids in tokens])[:, None]
        inputs = {"input_ids": padded.to(self.model.device), "attention_mask": real.long().to(self.model.device)}
        hidden = self.model(**inputs, output_hidden_states=True, use_cache=False).hidden_states
        layers = [layer.float().cpu().numpy() for layer in hidden]
        return [[layer[row, places] for layer in layers] for row, places in enumerate(ends)]

    def _tokens(self, words: Sequence[str]) -> tuple[list[int], list[int]]:
        """Each word is split by itself, so that its tokens cannot depend on the next."""
        tokens, ends = [self._start], [0]
        for word in words:
            tokens += self._tokenizer.encode(f" {word}", add_special_tokens=False)
            ends.append(len(tokens) - 1)
        if len(tokens) > self._most_tokens:
            raise UserError(
                f"A cut has {len(tokens):,} tokens, and the model takes {self._most_tokens:,}. Lower --longest."
            )
        return tokens, ends


def plain_words(text: str) -> list[str]:
    """Keep what was said, without the case, punctuation and marks that would give an end away."""
    text = unicodedata.normalize("NFKC", spoken_words(text)).lower().replace("\u2019", "'")
    kept = "".join(sign if sign == "'" or unicodedata.category(sign)[0] in "LMN" else " " for sign in text)
    return [word for piece in re.split(r"\s+", kept) if (word := piece.strip("'"))]


def words_finished(word_ends: Floats, frames: int, lag_ms: float) -> Ints:
    """Return how many words are over by the end of each frame. `word_ends` count from the cut's start."""
    known_at = np.maximum.accumulate(np.round((word_ends + lag_ms / 1000) * SAMPLE_RATE))
    return np.searchsorted(known_at, (np.arange(frames) + 1) * SAMPLES_PER_FRAME, side="right")
