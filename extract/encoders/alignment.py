"""Word times for a transcript, from a CTC model of the wav2vec2 family."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import torch

from turnprobe.extract.encoders import wav2vec2
from turnprobe.extract.encoders.loading import load_config, load_pretrained, revision_of
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, Ints

_SHORTEST_SAMPLES = SAMPLE_RATE // 10


class Aligner:
    def __init__(self, source: str, device: torch.device) -> None:
        import transformers

        config = load_config(source)
        if config.model_type not in wav2vec2.MODEL_TYPES or not any(
            "CTC" in name for name in config.architectures or ()
        ):
            raise UserError(
                f"align={source} is no CTC model of the wav2vec2 family, such as facebook/wav2vec2-base-960h."
            )
        self._model = load_pretrained(transformers.AutoModelForCTC, source, "has no weights", dtype="float32")
        self._model.eval().to(device)
        self._extractor = load_pretrained(
            transformers.AutoFeatureExtractor, source, "does not say how to prepare audio"
        )
        tokenizer = load_pretrained(transformers.AutoTokenizer, source, "has no alphabet")
        self._alphabet = {sign.lower(): number for sign, number in tokenizer.get_vocab().items() if len(sign) == 1}
        self._blank, self._space = (
            config.pad_token_id,
            self._alphabet.get(getattr(tokenizer, "word_delimiter_token", "")),
        )
        self.revision = revision_of(source)

    def letters(self, word: str) -> list[int]:
        """A letter that the alphabet lacks is tried without its accents, and else left out."""
        signs = (sign if sign in self._alphabet else unicodedata.normalize("NFKD", sign)[0] for sign in word)
        return [self._alphabet[sign] for sign in signs if sign in self._alphabet]

    @torch.inference_mode()
    def times(self, samples: Floats, words: Sequence[str]) -> Floats | None:
        """Return (words, 2): each one's start and end in seconds. Return None if the audio is too short for them."""
        if len(samples) < _SHORTEST_SAMPLES:
            return None
        features = self._extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(self._model.device)
        log_chances = self._model(**features).logits[0].log_softmax(dim=1).cpu().numpy()
        frames = word_frames(log_chances, [self.letters(word) for word in words], self._blank, self._space)
        return None if frames is None else frames * len(samples) / SAMPLE_RATE / len(log_chances)


def word_frames(log_chances: Floats, words: Sequence[list[int]], blank: int, space: int | None) -> Ints | None:
    """Return (words, 2): each one's first frame, and the frame after it.

    CTC marks a letter briefly, so a word lasts until the space after it begins. A word with no known letter, such as a
    number, is one token that stands for any speech.
    """
    letters = np.delete(log_chances, [blank] if space is None else [blank, space], axis=1)
    log_chances, any_letter = np.column_stack([log_chances, letters.max(axis=1)]), log_chances.shape[1]
    spelled = [[*(word or [any_letter]), *([] if space is None else [space])] for word in words]
    if (path := best_path(log_chances, np.concatenate(spelled), blank)) is None:
        return None
    ends = np.cumsum([len(word) for word in spelled])
    firsts = np.searchsorted(path, 2 * np.r_[0, ends[:-1]] + 1)
    return np.column_stack([firsts, np.searchsorted(path, 2 * ends - (space is not None))])


def best_path(log_chances: Floats, tokens: Ints, blank: int) -> Ints | None:
    """Return each frame's state by Viterbi's method: 2n + 1 for token n, and the even ones for the blanks between."""
    states = np.full(2 * len(tokens) + 1, blank)
    states[1::2] = tokens
    skip_cost = np.where(states[2:] != states[:-2], 0, -np.inf)  # Two alike need a blank between them.
    scores, arrivals = np.full(len(states), -np.inf), np.full((3, len(states)), -np.inf)
    scores[0], steps = 0, np.empty((len(log_chances), len(states)), np.int8)
    for frame, chances in enumerate(log_chances):
        arrivals[0], arrivals[1, 1:], arrivals[2, 2:] = scores, scores[:-1], scores[:-2] + skip_cost
        steps[frame], scores = arrivals.argmax(axis=0), arrivals.max(axis=0) + chances[states]
    state, path = len(states) - 2 + int(scores[-2:].argmax()), np.empty(len(steps), int)
    if scores[state] == -np.inf:
        return None
    for frame in reversed(range(len(steps))):
        path[frame], state = state, state - int(steps[frame, state])
    return path
