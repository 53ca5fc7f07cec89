"""Text to tokens and back."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

_GAPS = re.compile("[\x00-\x20\x7f-\x9f\u2028\u2029\ufeff]+")


def tidy(text: str) -> str:
    """Text in the form that the cleaning stage gives it, and so on one line."""
    return _GAPS.sub(" ", unicodedata.normalize("NFC", text)).strip()


class Vocabulary:
    """A SentencePiece model. Its end token also starts the decoder, and nothing is padded."""

    def __init__(self, serialized: bytes) -> None:
        self.pieces = SentencePieceProcessor(model_proto=serialized)
        self.size: int = len(self.pieces)
        self.end: int = self.pieces.eos_id()

    def encode(self, texts: Sequence[str], limit: int | None = None) -> list[NDArray[np.int64]]:
        """Tokens closed by the end token, cut to `limit` in all if one is given."""
        rows = self.pieces.encode([tidy(text) for text in texts], num_threads=1)
        return [np.array([*row[: limit and limit - 1], self.end]) for row in rows]

    def decode(self, tokens: Sequence[int]) -> str:
        return tidy(self.pieces.decode(list(tokens)))

    def reserved(self) -> list[int]:
        """The tokens that a translation never holds, such as the one for unknown text."""
        special = self.pieces.is_control, self.pieces.is_unknown, self.pieces.is_unused
        return [t for t in range(self.size) if t != self.end and any(test(t) for test in special)]

    def blank(self) -> list[int]:
        """The tokens that show nothing by themselves."""
        return [token for token in range(self.size) if not self.decode([token])]
