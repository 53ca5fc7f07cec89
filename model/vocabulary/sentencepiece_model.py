"""A SentencePiece model as a vocabulary, and extending its pieces and normalization rules."""

import hashlib
import unicodedata
from collections.abc import Container, Set
from importlib import import_module
from typing import Any, Self

from .alphabet import RARE, Alphabet
from .tokenizer import WORD_START, SentencePieceTokenizer, Tokenizer, Vocabulary, open_processor

SENTENCEPIECE = "sentencepiece.model"


class SentencePieceVocabulary(Vocabulary):
    """One SentencePiece model for both sides, as attnflow learns it."""

    @classmethod
    def of(cls, model: bytes) -> Self:
        """Return the vocabulary of a serialized SentencePiece model."""
        return cls({SENTENCEPIECE: model})

    @property
    def sentencepiece_model(self) -> bytes:
        """The serialized SentencePiece model."""
        return self.files[SENTENCEPIECE]

    @property
    def digest(self) -> str:
        """The SHA-256 of the SentencePiece model."""
        return hashlib.sha256(self.sentencepiece_model).hexdigest()

    def tokenizer(self) -> Tokenizer:
        """Load the tokenizer of the SentencePiece model."""
        return SentencePieceTokenizer(self.sentencepiece_model)

    def extended(self, alphabet: Alphabet) -> Self:
        """Return the vocabulary with a piece for each character of the alphabet."""
        return self.of(extend_model(self.sentencepiece_model, alphabet))


def extend_model(model: bytes, alphabet: Alphabet) -> bytes:
    """Return the model with a piece for each character, and no rule that rewrites a target."""
    proto = _messages().ModelProto.FromString(model)
    original = proto.SerializeToString()
    normalizer = proto.normalizer_spec
    if normalizer.precompiled_charsmap:
        charsmap = normalizer.precompiled_charsmap
        normalizer.precompiled_charsmap = prune_charsmap(charsmap, alphabet.written)
    if not proto.trainer_spec.byte_fallback:
        pieces = {entry.piece: entry for entry in proto.pieces}
        for symbol in sorted(_symbols(proto.SerializeToString(), alphabet)):
            if symbol not in pieces:
                proto.pieces.add(piece=symbol, score=RARE)
            elif pieces[symbol].type == pieces[symbol].UNUSED:
                pieces[symbol].type = pieces[symbol].NORMAL
    extended = bytes(proto.SerializeToString())
    return model if extended == original else extended


def extend_model_with_table(
    model: bytes, table: Container[str], alphabet: Alphabet
) -> tuple[bytes, list[str]]:
    """Extend a model whose pieces get their ids from a table, as Marian's and M2M100's do.

    Returns the model, and the pieces that the table must gain. A longer piece that the table lacks
    would become the unknown token, so the model stops using it.
    """
    model = extend_model(model, alphabet)
    symbols = _symbols(model, alphabet)
    proto = _messages().ModelProto.FromString(model)
    lacking = [
        entry
        for entry in proto.pieces
        if entry.type == entry.NORMAL and entry.piece not in table and set(entry.piece) <= symbols
    ]
    longer = [entry for entry in lacking if len(entry.piece) > 1]
    for entry in longer:
        entry.type = entry.UNUSED
    new_pieces = [entry.piece for entry in lacking if len(entry.piece) == 1]
    return (proto.SerializeToString() if longer else model), new_pieces


def prune_charsmap(charsmap: bytes, written: Set[str]) -> bytes:
    """Return compiled normalization rules without those that could apply to a target.

    Targets are in NFC, so the rules that only compose letters stay.
    """
    if not written:
        return charsmap
    from sentencepiece import SentencePieceNormalizer, set_min_log_level

    set_min_log_level(2)  # This leaves only errors.
    spec = _messages().NormalizerSpec(precompiled_charsmap=charsmap)
    rules = SentencePieceNormalizer(normalizer_spec=spec).Decompile()
    kept = [
        (before, after)
        for before, after in rules
        if not (written >= set(before) and unicodedata.is_normalized("NFC", before))
    ]
    if len(kept) == len(rules):
        return charsmap
    return _charsmap_of(SentencePieceNormalizer(norm_map=kept)) if kept else b""


def nfkc_charsmap() -> bytes:
    """Return Unicode's form NFKC as compiled normalization rules."""
    from sentencepiece import SentencePieceNormalizer

    return _charsmap_of(SentencePieceNormalizer(rule_name="nfkc"))


def _charsmap_of(normalizer: Any) -> bytes:
    """Return the compiled rules of a SentencePiece normalizer."""
    spec = _messages().NormalizerSpec.FromString(normalizer.serialized_normalizer_spec())
    return bytes(spec.precompiled_charsmap)


def _symbols(model: bytes, alphabet: Alphabet) -> set[str]:
    """Return the characters that the model's pieces must cover, once it has normalized a text."""
    processor = open_processor(model)
    return set("".join(map(processor.normalize, alphabet.characters))) | {WORD_START}


def _messages() -> Any:
    """Import SentencePiece's protocol buffers. Only extending a model needs `protobuf`."""
    return import_module("sentencepiece.sentencepiece_model_pb2")
