"""Text to tokens and back."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Protocol, cast

import numpy as np
from sentencepiece import SentencePieceProcessor

from ...data.text.normalization import tidy
from ..backends.transformers.library import library, tokenizer_from
from ..tokens import Tokens
from .files import is_paired, is_plain, unpack

PAD = "<pad>"
WORD_START = "▁"  # how SentencePiece writes a space
STAND_IN = "\ufdd0"  # a noncharacter, which has as many bytes as that
SPACES = "attnflow_spaces"  # in a tokenizer's config: whether one opens the source, and the target
DIRECTIONS = "attnflow_directions"  # and a multilingual one's, each as "en de"
MOST_LANGUAGES = 1000  # their tokens come before all pieces of text
LANGUAGE_CODE = re.compile(r">>\S*?<<")  # asks an imported model for one of its languages


def _codes_among(pieces: Iterable[str]) -> dict[str, int]:
    return {piece[2:-2]: n for n, piece in enumerate(pieces) if LANGUAGE_CODE.fullmatch(piece)}


class Tokenizer(Protocol):
    """The end token also starts the decoder, and nothing is padded."""

    vocab_size: int
    eos_id: int
    unk_id: int  # also the mask: text never needs it, where it can be spelt in bytes
    language_tokens: Mapping[str, int] = {}  # by what each asks a multilingual model for

    def __hash__(self) -> int:
        return id(self)

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """With its spaces and line breaks as they are, and no end token."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def pieces(self, tokens: Iterable[int]) -> list[str]: ...

    def reserved(self) -> list[int]:
        """The tokens that an answer never holds: the unknown one, and all that `decode` deletes."""

    def encode(
        self, texts: Sequence[str], limit: int | None = None, *, target: bool = False
    ) -> list[Tokens]:
        """Tokens closed by the end token, cut to `limit` in all if one is given."""
        rows = (self.encode_exactly(tidy(text), target) for text in texts)
        return [np.array([*row[: limit and limit - 1], self.eos_id]) for row in rows]

    def encode_lines(self, text: str) -> list[list[int]]:
        """The tokens of each line with its line break. The last line has none."""
        *lines, last = text.split("\n")
        return list(map(self.encode_exactly, [*(f"{line}\n" for line in lines), last]))

    def lacks(self, text: str) -> list[str]:
        """The characters of a text that have no token."""
        for each in set(text) - self._lacking.keys():  # twice: a word's start has its own pieces
            self._lacking[each] = self._unknown() in self.encode_exactly(2 * each.strip())
        return list(filter(self._lacking.__getitem__, dict.fromkeys(text)))

    def _unknown(self) -> int | None:
        return self.unk_id

    @cached_property
    def _lacking(self) -> dict[str, bool]:
        return {}

    def vocabulary(self) -> list[str]:
        return self.pieces(range(self.vocab_size))

    def spelling(self, token: int) -> bytes:
        """What a token adds to a text. It may be a part of a character."""
        (piece,) = self.pieces([token])
        byte = re.fullmatch("<0x([0-9A-F]{2})>", piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()

    @cached_property
    def spellings(self) -> list[bytes]:
        return list(map(self.spelling, range(self.vocab_size)))

    def blank(self) -> list[int]:
        """The tokens that show nothing. The unknown one may not, but it stands for a character."""
        return [t for t in range(self.vocab_size) if t != self.unk_id and not self.decode([t])]


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, model: bytes) -> None:
        self.model = SentencePieceProcessor(model_proto=model)
        self.vocab_size = len(self.model)
        self.eos_id, self.unk_id = self.model.eos_id(), self.model.unk_id()
        first = self.pieces(range(min(self.vocab_size, MOST_LANGUAGES)))
        self.language_tokens = {
            c: t for c, t in _codes_among(first).items() if self.model.is_control(t)
        }

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """SentencePiece takes "▁" for a space, so a text's own is spelt in bytes if possible."""
        if WORD_START not in text or not self._stand_in_bytes or STAND_IN in text:
            return list(self.model.encode(text))
        tokens = list(self.model.encode(text.replace(WORD_START, STAND_IN)))
        size, own_bytes = len(self._stand_in_bytes), self._byte_tokens(WORD_START)
        for start in range(len(tokens)):
            if tokens[start : start + size] == self._stand_in_bytes:
                tokens[start : start + size] = own_bytes
        return tokens

    @cached_property
    def _stand_in_bytes(self) -> list[int]:
        """The tokens of the stand-in, or none if the model does not spell it in bytes."""
        tokens = self._byte_tokens(STAND_IN)
        is_spelt = self.model.encode(STAND_IN)[-len(tokens) :] == tokens
        return tokens if is_spelt and all(map(self.model.is_byte, tokens)) else []

    def _byte_tokens(self, character: str) -> list[int]:
        return [self.model.piece_to_id(f"<0x{byte:02X}>") for byte in character.encode()]

    def decode(self, tokens: Sequence[int]) -> str:
        return tidy(self.model.decode(list(tokens)))

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        return list(self.model.id_to_piece(list(tokens)))

    def reserved(self) -> list[int]:
        special = self.model.is_control, self.model.is_unknown, self.model.is_unused
        found = (t for t in range(self.vocab_size) if any(test(t) for test in special))
        return [token for token in found if token != self.eos_id]


class MarianTokenizer(Tokenizer):
    """Each side has its SentencePiece model, and one table numbers the pieces of both."""

    def __init__(self, source: bytes, target: bytes, table: bytes) -> None:
        self.sides = [SentencePieceProcessor(model_proto=side) for side in (source, target)]
        self.ids: dict[str, int] = json.loads(table)
        self.names = sorted(self.ids, key=self.ids.__getitem__)
        self.vocab_size = len(self.ids)
        self.eos_id, self.unk_id = self.ids["</s>"], self.ids["<unk>"]
        self.language_tokens = _codes_among(self.names)

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """A source may open with a code such as >>fra<<, which asks for that language."""
        found = None if target else LANGUAGE_CODE.match(text)
        code = [found[0]] if found else []
        rest = self.sides[target].encode(text.removeprefix("".join(code)), out_type=str)
        return [self.ids.get(piece, self.unk_id) for piece in code + rest]

    def decode(self, tokens: Sequence[int]) -> str:
        pieces = [each for each in self.pieces(tokens) if each not in ("</s>", "<unk>", PAD)]
        return tidy(self.sides[1].decode_pieces(pieces).replace("▁", " ")) if pieces else ""

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        return [self.names[token] for token in tokens]

    def reserved(self) -> list[int]:
        """Our own exports have a start token, and may pad with a piece of another name."""
        names = "<unk>", "<s>", PAD, "<padding>"
        return sorted(self.ids[name] for name in names if name in self.ids)


class PretrainedTokenizer(Tokenizer):
    """That of `transformers`. Its special tokens are the network's to add."""

    def __init__(self, vocabulary: bytes) -> None:
        self.inner = inner = tokenizer_from(unpack(vocabulary))
        self.vocab_size = len(inner)
        # No token of the vocabulary: the network puts that direction's frame in its place.
        directions = inner.init_kwargs.get(DIRECTIONS, ())
        self.language_tokens = {name: -number for number, name in enumerate(directions, start=1)}
        self.spaces = inner.init_kwargs.get(SPACES, [False, False])
        self.eos_id = inner.sep_token_id if inner.eos_token_id is None else inner.eos_token_id
        masks = inner.mask_token_id, inner.unk_token_id, self.eos_id
        self.unk_id = next(token for token in masks if token is not None)

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """What looks like a special token is text. A tokenizer in Python must be saved so."""
        options = {"add_special_tokens": False, "verbose": False}
        options["split_special_tokens"] = self.inner.is_fast or self.inner.split_special_tokens
        return list(self.inner.encode(text and " " * self.spaces[target] + text, **options))

    def encode_lines(self, text: str) -> list[list[int]]:
        """All at once, since one token may hold several line breaks."""
        lines: list[list[int]] = [[] for _ in text.split("\n")]
        line = 0
        for token in self.encode_exactly(text):
            lines[line].append(token)
            line += self.spelling(token).count(b"\n")
        return lines

    def decode(self, tokens: Sequence[int]) -> str:
        return tidy(self.inner.decode(list(tokens), skip_special_tokens=True))

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        return [self._pieces[token] for token in tokens]

    def reserved(self) -> list[int]:
        """BART's start token is spared. It stands for no text, and BART writes it by itself."""
        inner = self.inner
        spared = {self.eos_id}
        if inner.eos_token and inner.encode("") == [inner.bos_token_id, self.eos_id]:
            spared.add(inner.bos_token_id)
        nameless = {token for token, piece in enumerate(self._pieces) if not piece}
        return sorted((self.special | nameless) - spared)

    def spelling(self, token: int) -> bytes:
        if token in self.special:
            return b""
        if self._bytes and set(piece := self._pieces[token]) <= self._bytes.keys():
            return bytes(map(self._bytes.__getitem__, piece))
        return super().spelling(token)

    def blank(self) -> list[int]:
        """Not the start token, which BART writes three times before its first word."""
        spaces = (token for token, piece in enumerate(self._pieces) if not piece.strip("▁Ġ"))
        return [*spaces, self.eos_id]

    def _unknown(self) -> int | None:
        return cast(int | None, self.inner.unk_token_id)

    @cached_property
    def _pieces(self) -> list[str]:
        return [each or "" for each in self.inner.convert_ids_to_tokens(range(self.vocab_size))]

    @cached_property
    def special(self) -> set[int]:
        """The tokens that `decode` deletes. The library's own list lacks some that were added."""
        added = self.inner.added_tokens_decoder
        return {*self.inner.all_special_ids, *(token for token in added if added[token].special)}

    @cached_property
    def _bytes(self) -> dict[str, int]:
        """The byte that each letter of a piece stands for, as in GPT-2. Other kinds have none."""
        if self.inner.convert_tokens_to_string(["aĠa"]) != "a a":
            return {}
        letters = library("transformers.convert_slow_tokenizer").bytes_to_unicode()
        return {letter: byte for byte, letter in letters.items()}


def load_tokenizer(vocabulary: bytes) -> Tokenizer:
    if is_plain(vocabulary):
        return SentencePieceTokenizer(vocabulary)
    if is_paired(vocabulary):
        return MarianTokenizer(*unpack(vocabulary).values())
    return PretrainedTokenizer(vocabulary)
