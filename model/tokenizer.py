"""Text to tokens and back."""

import io
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol
from zipfile import ZipFile, ZipInfo

import numpy as np
from sentencepiece import SentencePieceProcessor

from .tokens import Tokens

FILE = "sentencepiece.model"
PAIRED_FILES = ("source.spm", "target.spm", "vocab.json")  # of a Marian model
PAD = "<pad>"
LANGUAGE_CODE = re.compile(r">>\S*?<<")  # asks an imported model for one of its languages

_ZIP = b"PK\x03\x04"  # no SentencePiece model begins so
_GAPS = re.compile("[\x00-\x20\x7f-\x9f\u2028\u2029\ufeff]+")


def tidy(text: str) -> str:
    """Text in the form that the cleaning stage gives it, and so on one line."""
    return _GAPS.sub(" ", unicodedata.normalize("NFC", text)).strip()


def base_code(language: str | None) -> str:
    """`pt` for `pt-BR`, and for `por`."""
    code = re.split("[-_]", (language or "").lower())[0]
    if len(code) == 3:
        from babel.core import get_global

        return str(get_global("language_aliases").get(code, code)).partition("_")[0]
    return code


def pack(files: Mapping[str, bytes]) -> bytes:
    """The vocabulary among these files, as the one string of bytes that is passed around."""
    if FILE in files:
        return files[FILE]
    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        for name in PAIRED_FILES:
            archive.writestr(ZipInfo(name), files[name])  # undated, so always the same bytes
    return packed.getvalue()


def unpack(serialized: bytes) -> dict[str, bytes]:
    if not is_paired(serialized):
        return {FILE: serialized}
    with ZipFile(io.BytesIO(serialized)) as archive:
        return {name: archive.read(name) for name in PAIRED_FILES}


def is_paired(serialized: bytes) -> bool:
    return serialized.startswith(_ZIP)


class Tokenizer(Protocol):
    """The end token also starts the decoder, and nothing is padded."""

    vocab_size: int
    eos_id: int
    unk_id: int  # also the mask: text never needs it, where it can be spelt in bytes

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """With its spaces and line breaks as they are, and no end token."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def pieces(self, tokens: Iterable[int]) -> list[str]: ...

    def reserved(self) -> list[int]:
        """The tokens that an answer never holds, such as the one for unknown text."""

    def encode(
        self, texts: Sequence[str], limit: int | None = None, *, target: bool = False
    ) -> list[Tokens]:
        """Tokens closed by the end token, cut to `limit` in all if one is given."""
        rows = (self.encode_exactly(tidy(text), target) for text in texts)
        return [np.array([*row[: limit and limit - 1], self.eos_id]) for row in rows]

    def vocabulary(self) -> list[str]:
        return self.pieces(range(self.vocab_size))

    def spelling(self, token: int) -> bytes:
        """What a token adds to a text. It may be a part of a character."""
        (piece,) = self.pieces([token])
        byte = re.fullmatch("<0x([0-9A-F]{2})>", piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()

    def blank(self) -> list[int]:
        """The tokens that show nothing. The unknown one may not, but it stands for a character."""
        return [t for t in range(self.vocab_size) if t != self.unk_id and not self.decode([t])]


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, model: bytes) -> None:
        self.model = SentencePieceProcessor(model_proto=model)
        self.vocab_size = len(self.model)
        self.eos_id, self.unk_id = self.model.eos_id(), self.model.unk_id()

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        return list(self.model.encode(text))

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

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """A text may open with a code such as >>fra<<, which asks for that language."""
        code = [found[0]] if (found := LANGUAGE_CODE.match(text)) else []
        rest = self.sides[target].encode(text.removeprefix("".join(code)), out_type=str)
        return [self.ids.get(piece, self.unk_id) for piece in code + rest]

    def decode(self, tokens: Sequence[int]) -> str:
        pieces = [each for each in self.pieces(tokens) if each not in ("</s>", "<unk>", PAD)]
        return tidy(self.sides[1].decode_pieces(pieces).replace("▁", " ")) if pieces else ""

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        return [self.names[token] for token in tokens]

    def reserved(self) -> list[int]:
        return [self.ids[PAD]] if PAD in self.ids else []  # with no bytes, it needs its <unk>


def load_tokenizer(vocabulary: bytes) -> Tokenizer:
    kind = MarianTokenizer if is_paired(vocabulary) else SentencePieceTokenizer
    return kind(*unpack(vocabulary).values())
