"""Text to tokens and back."""

import io
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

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


class PairedPieces:
    """Marian's vocabulary: each side has its SentencePiece model, and one table numbers the pieces.

    The methods are those of a SentencePieceProcessor, and do what `transformers` does.
    """

    def __init__(self, source: bytes, target: bytes, table: bytes) -> None:
        self.sides = [SentencePieceProcessor(model_proto=side) for side in (source, target)]
        self.ids: dict[str, int] = json.loads(table)
        self.names = sorted(self.ids, key=self.ids.__getitem__)

    def __len__(self) -> int:
        return len(self.names)

    def eos_id(self) -> int:
        return self.ids["</s>"]

    def unk_id(self) -> int:
        return self.ids["<unk>"]

    def id_to_piece(self, tokens: Sequence[int]) -> list[str]:
        return [self.names[token] for token in tokens]

    def piece_to_id(self, pieces: Sequence[str]) -> list[int]:
        return [self.ids.get(piece, self.unk_id()) for piece in pieces]

    def encode(self, text: str, target: bool) -> list[int]:
        """A text may open with a code such as >>fra<<, which asks for that language."""
        code = [found[0]] if (found := LANGUAGE_CODE.match(text)) else []
        rest = text.removeprefix("".join(code))
        return self.piece_to_id(code + self.sides[target].encode(rest, out_type=str))

    def decode(self, tokens: Sequence[int]) -> str:
        pieces = [each for each in self.id_to_piece(tokens) if each not in ("</s>", "<unk>", PAD)]
        return str(self.sides[1].decode_pieces(pieces)).replace("▁", " ") if pieces else ""


class Vocabulary:
    """A SentencePiece model or two. The end token also starts the decoder; nothing is padded."""

    def __init__(self, serialized: bytes) -> None:
        self.pieces = (
            PairedPieces(*unpack(serialized).values())
            if is_paired(serialized)
            else SentencePieceProcessor(model_proto=serialized)
        )
        self.size: int = len(self.pieces)
        self.end: int = self.pieces.eos_id()
        self.mask: int = self.pieces.unk_id()  # which text never needs, as it can be spelt in bytes

    def encode(
        self, texts: Sequence[str], limit: int | None = None, *, target: bool = False
    ) -> list[NDArray[np.int64]]:
        """Tokens closed by the end token, cut to `limit` in all if one is given."""
        if isinstance(self.pieces, PairedPieces):
            rows = [self.pieces.encode(tidy(text), target) for text in texts]
        else:
            rows = self.pieces.encode([tidy(text) for text in texts], num_threads=1)
        return [np.array([*row[: limit and limit - 1], self.end]) for row in rows]

    def decode(self, tokens: Sequence[int]) -> str:
        return tidy(self.pieces.decode(list(tokens)))

    def encode_exactly(self, text: str) -> list[int]:
        """With its spaces and line breaks as they are, and no end token."""
        if isinstance(self.pieces, PairedPieces):
            return self.pieces.encode(text, target=False)
        return list(self.pieces.encode(text))

    def spelling(self, token: int) -> bytes:
        """What a token adds to a text. It may be a part of a character."""
        (piece,) = self.pieces.id_to_piece([token])
        byte = re.fullmatch("<0x([0-9A-F]{2})>", piece)
        return bytes.fromhex(byte[1]) if byte else str(piece).replace("▁", " ").encode()

    def reserved(self) -> list[int]:
        """The tokens that a translation never holds, such as the one for unknown text."""
        if isinstance(self.pieces, PairedPieces):  # with no bytes to fall back on, it needs <unk>
            return [self.pieces.ids[PAD]] if PAD in self.pieces.ids else []
        special = self.pieces.is_control, self.pieces.is_unknown, self.pieces.is_unused
        return [t for t in range(self.size) if t != self.end and any(test(t) for test in special)]

    def blank(self) -> list[int]:
        """The tokens that show nothing by themselves."""
        # A Marian model's <unk> is dropped from the text too, but it stands for a character.
        shown = self.pieces.unk_id() if isinstance(self.pieces, PairedPieces) else None
        return [token for token in range(self.size) if token != shown and not self.decode([token])]
