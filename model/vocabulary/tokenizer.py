"""The interfaces of a tokenizer and of a stored vocabulary, and our own SentencePiece tokenizer."""

import hashlib
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self
from zipfile import ZipFile, ZipInfo

import numpy as np

from ...data.text.normalization import tidy
from ..tokens import Tokens
from .alphabet import Alphabet

PAD = "<pad>"
WORD_START = "▁"  # SentencePiece writes a space so.
STAND_IN = "\ufdd0"  # This noncharacter has as many bytes as WORD_START.
MOST_LANGUAGES = 1000  # The tokens of languages come before all pieces of text.
LANGUAGE_CODE = re.compile(r">>\S*?<<")  # Such a token asks a model for one of its languages.


def language_tokens_among(pieces: Iterable[str]) -> dict[str, int]:
    """Return the id of each piece such as `>>fra<<` in a vocabulary, by its language code."""
    return {
        piece[2:-2]: token for token, piece in enumerate(pieces) if LANGUAGE_CODE.fullmatch(piece)
    }


class Tokenizer(Protocol):
    """Turns text into tokens and back. The end token also starts the decoder. Nothing is padded."""

    vocab_size: int
    eos_id: int
    other_end_ids: Sequence[int] = ()  # A public checkpoint may end an answer with these too.
    unk_id: int  # This is also the mask: text that can be spelt in bytes never needs it.
    language_tokens: Mapping[str, int] = {}  # The token that asks for each target language.
    # The tokens that ask for each direction, of a model that is told its source language too.
    direction_prefixes: Mapping[tuple[str, str], Sequence[int]] = {}

    def __hash__(self) -> int:
        return id(self)

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """Return a text's tokens, with its spaces and line breaks as they are and no end token."""

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the normalized text of these tokens, without the special ones."""

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        """Return the name that the vocabulary has for each of these tokens."""

    def reserved(self) -> list[int]:
        """Return the tokens that no answer holds: the unknown one, and all that `decode` drops."""

    def encode(
        self, texts: Sequence[str], limit: int | None = None, *, target: bool = False
    ) -> list[Tokens]:
        """Return each text's tokens and the end token, cut to `limit` in all if one is given."""
        room = limit - 1 if limit else limit
        rows = (self.encode_exactly(tidy(text), target) for text in texts)
        return [np.array([*row[:room], self.eos_id]) for row in rows]

    def encode_lines(self, text: str) -> list[list[int]]:
        """Return the tokens of each line with its line break. The last line has none."""
        *lines, last = text.split("\n")
        return [*(self.encode_exactly(f"{line}\n") for line in lines), self.encode_exactly(last)]

    def lacks(self, text: str) -> list[str]:
        """Return the characters of a text that have no token, in the order of their first use."""
        for character in set(text) - self._is_lacking.keys():
            # It is tried twice in a row, since the start of a word has pieces of its own.
            twice = character.strip() + character.strip()
            self._is_lacking[character] = self._unknown_token() in self.encode_exactly(twice)
        return [character for character in dict.fromkeys(text) if self._is_lacking[character]]

    def _unknown_token(self) -> int | None:
        """Return the token that stands for a character outside the vocabulary, if there is one."""
        return self.unk_id

    @cached_property
    def _is_lacking(self) -> dict[str, bool]:
        """Whether the vocabulary lacks a character, for each that `lacks` has met."""
        return {}

    def vocabulary(self) -> list[str]:
        """Return the names of all tokens, in the order of their ids."""
        return self.pieces(range(self.vocab_size))

    def special_strings(self) -> list[str]:
        """Return the strings that the tokenizer's library would read as special tokens."""
        return []

    def spelling(self, token: int) -> bytes:
        """Return the UTF-8 that a token adds to a text, which may be a part of a character."""
        (piece,) = self.pieces([token])
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", piece):
            return bytes.fromhex(byte[1])
        return piece.replace(WORD_START, " ").encode()

    @cached_property
    def spellings(self) -> list[bytes]:
        """The UTF-8 that each token adds to a text, in the order of their ids."""
        return [self.spelling(token) for token in range(self.vocab_size)]

    def blank(self) -> list[int]:
        """Return the tokens that show nothing. The unknown token stands for a character."""
        tokens = range(self.vocab_size)
        return [token for token in tokens if token != self.unk_id and not self.decode([token])]


@dataclass(frozen=True)
class Vocabulary(ABC):
    """The files of a tokenizer, by the names that they have in a model's folder."""

    files: Mapping[str, bytes]
    has_mask: ClassVar[bool] = True  # Whether a token can stand for hidden text.

    @abstractmethod
    def tokenizer(self) -> Tokenizer:
        """Load the tokenizer that these files make up."""

    @abstractmethod
    def extended(self, alphabet: Alphabet) -> Self:
        """Return the vocabulary with a token for each character, and no rule that alters one."""

    @property
    def sentencepiece_model(self) -> bytes | None:
        """The SentencePiece model that alone gives the tokens of both sides, if there is one."""
        return None

    @property
    def digest(self) -> str:
        """The SHA-256 of the files, as an undated archive. Stored trainings are found by it."""
        archived = io.BytesIO()
        with ZipFile(archived, "w") as archive:
            for name in sorted(self.files):
                archive.writestr(ZipInfo(name), self.files[name])
        return hashlib.sha256(archived.getvalue()).hexdigest()


def open_processor(model: bytes) -> Any:
    """Open a serialized SentencePiece model. A bare training loop never needs that library."""
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_proto=model)


class SentencePieceTokenizer(Tokenizer):
    """The tokenizer of one SentencePiece model, which serves both sides."""

    def __init__(self, model: bytes) -> None:
        self.model = open_processor(model)
        self.vocab_size = len(self.model)
        self.eos_id = self.model.eos_id()
        self.unk_id = self.model.unk_id()
        first_pieces = self.pieces(range(min(self.vocab_size, MOST_LANGUAGES)))
        self.language_tokens = {
            code: token
            for code, token in language_tokens_among(first_pieces).items()
            if self.model.is_control(token)
        }

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """Return a text's tokens, with its spaces and line breaks as they are and no end token.

        SentencePiece takes "▁" for a space, so one in the text is spelt in bytes if possible.
        """
        if WORD_START not in text or not self._stand_in_bytes or STAND_IN in text:
            return list(self.model.encode(text))
        tokens = list(self.model.encode(text.replace(WORD_START, STAND_IN)))
        size = len(self._stand_in_bytes)
        word_start_bytes = self._byte_tokens(WORD_START)
        for start in range(len(tokens)):
            if tokens[start : start + size] == self._stand_in_bytes:
                tokens[start : start + size] = word_start_bytes
        return tokens

    @cached_property
    def _stand_in_bytes(self) -> list[int]:
        """The tokens of the stand-in character, or none if the model does not spell it in bytes."""
        tokens = self._byte_tokens(STAND_IN)
        is_spelt = self.model.encode(STAND_IN)[-len(tokens) :] == tokens
        return tokens if is_spelt and all(map(self.model.is_byte, tokens)) else []

    def _byte_tokens(self, character: str) -> list[int]:
        """Return the tokens of the bytes that a character has in UTF-8."""
        return [self.model.piece_to_id(f"<0x{byte:02X}>") for byte in character.encode()]

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the normalized text of these tokens, without the special ones."""
        return tidy(self.model.decode(list(tokens)))

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        """Return the name that the vocabulary has for each of these tokens."""
        return list(self.model.id_to_piece(list(tokens)))

    def reserved(self) -> list[int]:
        """Return the control tokens but the end token, the unknown token, and the unused ones."""
        model = self.model
        return [
            token
            for token in range(self.vocab_size)
            if token != self.eos_id
            and (model.is_control(token) or model.is_unknown(token) or model.is_unused(token))
        ]


def load_tokenizer(vocabulary: Vocabulary | bytes) -> Tokenizer:
    """Load the tokenizer of a vocabulary, or of the bytes of one SentencePiece model."""
    if isinstance(vocabulary, bytes):
        return SentencePieceTokenizer(vocabulary)
    return vocabulary.tokenizer()
