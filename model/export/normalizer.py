"""Put `tidy` into an exported SentencePiece model, for those who use it without attnflow."""

import sys
import unicodedata
from functools import cache
from itertools import permutations

from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor, set_min_log_level

from ...data.text.normalization import tidy
from ..vocabulary.files import unpack

_CHARACTERS = "".join(map(chr, range(0x21, 0xD800)))


def tokenizer_files(vocabulary: bytes) -> dict[str, bytes]:
    files = unpack(vocabulary).items()
    return {name: each if name.endswith(".json") else _tidying(each) for name, each in files}


def _tidying(model: bytes) -> bytes:
    """A model that has rules of its own, as Marian's do, keeps them."""
    normalized = SentencePieceProcessor(model_proto=model).normalize(_CHARACTERS)
    if normalized.removeprefix("▁") != _CHARACTERS:
        return model
    # Of two protocol buffers in a row, the second overrides the fields that it has.
    return model + _normalizer(add_dummy_prefix=normalized != _CHARACTERS)


@cache
def _normalizer(add_dummy_prefix: bool) -> bytes:
    set_min_log_level(2)  # errors only
    normalizer = SentencePieceNormalizer(
        norm_map=_rules(),
        add_dummy_prefix=add_dummy_prefix,
        escape_whitespaces=True,
        remove_extra_whitespaces=True,
    )
    return bytes(normalizer.serialized_model_proto())


def _rules() -> list[tuple[str, str]]:
    """Each gap becomes a space, and each spelling of a letter its NFC."""
    rules = {gap: " " for gap in map(chr, range(1, 0x10000)) if tidy(f"a{gap}a") == "a a"}
    for letter in map(chr, range(sys.maxunicode)):
        if not unicodedata.is_normalized("NFD", letter):
            base, *marks = list(unicodedata.normalize("NFD", letter))
            spellings = {
                unicodedata.normalize("NFC", base + "".join(order[:n])) + "".join(order[n:])
                for order in permutations(marks)
                for n in range(len(marks) + 1)
            }
            rules |= {each: unicodedata.normalize("NFC", each) for each in {letter, *spellings}}
    return [(before, after) for before, after in sorted(rules.items()) if before != after]
