"""A SentencePiece vocabulary that also holds the tags."""

import base64
import io
from collections.abc import Sequence
from itertools import groupby

from turnprobe.recognizers.transducer_loss import BLANK

ANY_SOUND = "<NV>"


def train_pieces(words: Sequence[str], tags: Sequence[str], size: int) -> str:
    """Return a model, as text for JSON. A small corpus gets fewer pieces than `size`, and a large alphabet more."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=filter(None, words),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(size, len(set().union(*words)) + len(tags) + 8),
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        user_defined_symbols=[ANY_SOUND, *tags],
        pad_id=BLANK,
        pad_piece="<blank>",
        unk_id=1,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return base64.b64encode(model.getvalue()).decode()


class Pieces:
    def __init__(self, model: str, tags: Sequence[str]) -> None:
        import sentencepiece  # `selftest` runs without it.

        self._processor = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
        self.size: int = self._processor.get_piece_size()
        self.number_of: dict[str, int] = {tag: self._processor.piece_to_id(tag) for tag in (ANY_SOUND, *tags)}
        self.tag_of = {number: tag for tag, number in self.number_of.items()}

    def encode(self, text: str) -> list[int]:
        """A tag is one piece. Left to SentencePiece, it would take a second for the space before it."""
        numbers: list[int] = []
        for is_tag, run in groupby(text.split(), self.number_of.__contains__):
            words = list(run)
            numbers += [self.number_of[tag] for tag in words] if is_tag else self._processor.encode(" ".join(words))
        return numbers

    def decode(self, numbers: Sequence[int]) -> str:
        pieces = (
            f" {self.tag_of[number]} " if number in self.tag_of else self._processor.id_to_piece(number)
            for number in numbers
        )
        return " ".join("".join(pieces).replace("<unk>", "").replace("\u2581", " ").split())
