"""The vocabulary of a Marian model: a SentencePiece model for each side, and one table of ids."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

from ...data.text.normalization import tidy
from .alphabet import Alphabet
from .sentencepiece_model import extend_model_with_table
from .tokenizer import (
    LANGUAGE_CODE,
    PAD,
    WORD_START,
    Tokenizer,
    Vocabulary,
    language_tokens_among,
    open_processor,
)

SIDES = ("source.spm", "target.spm")
TABLE = "vocab.json"
MARIAN_FILES = (*SIDES, TABLE)


class MarianTokenizer(Tokenizer):
    """A tokenizer with a SentencePiece model for each side, whose pieces one table numbers."""

    def __init__(self, source: bytes, target: bytes, table: bytes) -> None:
        self.sides = [open_processor(side) for side in (source, target)]
        self.ids: dict[str, int] = json.loads(table)
        self.names = sorted(self.ids, key=self.ids.__getitem__)
        self.vocab_size = len(self.ids)
        self.eos_id = self.ids["</s>"]
        self.unk_id = self.ids["<unk>"]
        self.language_tokens = language_tokens_among(self.names)

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """Return a text's tokens. A source may open with a language token such as `>>fra<<`."""
        pieces = []
        code = None if target else LANGUAGE_CODE.match(text)
        if code:
            pieces.append(code[0])
            text = text[code.end() :]
        pieces += self.sides[target].encode(text, out_type=str)
        return [self.ids.get(piece, self.unk_id) for piece in pieces]

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the normalized text of these tokens, without the special ones."""
        pieces = [piece for piece in self.pieces(tokens) if piece not in ("</s>", "<unk>", PAD)]
        if not pieces:
            return ""
        return tidy(self.sides[1].decode_pieces(pieces).replace(WORD_START, " "))

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        """Return the name that the table has for each of these tokens."""
        return [self.names[token] for token in tokens]

    def reserved(self) -> list[int]:
        """Return the unknown token, and the start and padding tokens that the table has."""
        # Our own exports have a start token, and may pad with a piece of another name.
        names = "<unk>", "<s>", PAD, "<padding>"
        return sorted(self.ids[name] for name in names if name in self.ids)


class MarianVocabulary(Vocabulary):
    """The three files of a Marian model's tokenizer."""

    has_mask = False

    def tokenizer(self) -> Tokenizer:
        """Load the tokenizer that these files make up."""
        return MarianTokenizer(*(self.files[name] for name in MARIAN_FILES))

    def extended(self, alphabet: Alphabet) -> Self:
        """Return the vocabulary with a token for each character of the alphabet.

        Both sides gain the same characters, so that the model can learn to copy them.
        """
        files = dict(self.files)
        table: dict[str, int] = json.loads(files[TABLE])
        size = len(table)
        for side in SIDES:
            files[side], pieces = extend_model_with_table(files[side], table, alphabet)
            for piece in pieces:
                table[piece] = len(table)
        if len(table) > size:
            files[TABLE] = json.dumps(table).encode()
        return replace(self, files=files)
