"""Putting our normalization into an exported SentencePiece model, for use without attnflow."""

import sys
import unicodedata
from dataclasses import replace
from functools import cache
from itertools import permutations

from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor, set_min_log_level

from ....data.text.normalization import tidy
from ...vocabulary.tokenizer import Vocabulary

_CHARACTERS = "".join(map(chr, range(0x21, 0xD800)))


def with_normalization(vocabulary: Vocabulary) -> Vocabulary:
    """Return the vocabulary with SentencePiece models that normalize text as attnflow does."""
    files = {
        name: content if name.endswith(".json") else _normalizing(content)
        for name, content in vocabulary.files.items()
    }
    return replace(vocabulary, files=files)


def _normalizing(model: bytes) -> bytes:
    """Return a SentencePiece model with our rules, unless it has its own, as Marian's have."""
    normalized = SentencePieceProcessor(model_proto=model).normalize(_CHARACTERS)
    if normalized.removeprefix("▁") != _CHARACTERS:
        return model
    # Of two protocol buffers in a row, the second overrides the fields that it has.
    return model + _normalizer(add_dummy_prefix=normalized != _CHARACTERS)


@cache
def _normalizer(add_dummy_prefix: bool) -> bytes:
    """Return a serialized SentencePiece model that holds nothing but our normalization rules."""
    set_min_log_level(2)  # This leaves only errors.
    normalizer = SentencePieceNormalizer(
        norm_map=_rules(),
        add_dummy_prefix=add_dummy_prefix,
        escape_whitespaces=True,
        remove_extra_whitespaces=True,
    )
    return bytes(normalizer.serialized_model_proto())


def _rules() -> list[tuple[str, str]]:
    """Return the rules that turn any white space into a space, and a letter into its NFC."""
    rules = {gap: " " for gap in map(chr, range(1, 0x10000)) if tidy(f"a{gap}a") == "a a"}
    for letter in map(chr, range(sys.maxunicode)):
        if not unicodedata.is_normalized("NFD", letter):
            base, *marks = list(unicodedata.normalize("NFD", letter))
            spellings = {
                unicodedata.normalize("NFC", base + "".join(order[:n])) + "".join(order[n:])
                for order in permutations(marks)
                for n in range(len(marks) + 1)
            }
            rules |= {form: unicodedata.normalize("NFC", form) for form in {letter, *spellings}}
    return [(before, after) for before, after in sorted(rules.items()) if before != after]
