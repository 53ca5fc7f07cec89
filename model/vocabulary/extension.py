"""Extending any kind of vocabulary, and checking that a text comes back from it."""

import json
from collections import Counter

from ... import InputError
from ...data.text.normalization import tidy
from ..backends.transformers.library import tokenizer_from
from .alphabet import Alphabet
from .checkpoint_tokenizer import extend_tokenizer
from .files import PAIRED_FILES, is_paired, is_plain, pack, unpack
from .sentencepiece_model import extend_model, extend_model_with_table
from .tokenizer import PretrainedTokenizer, Tokenizer, load_tokenizer


def extend(vocabulary: bytes, alphabet: Alphabet) -> tuple[bytes, list[str]]:
    """The vocabulary that spells the alphabet, and the characters that it has gained."""
    if is_plain(vocabulary):
        extended = extend_model(vocabulary, alphabet)
    elif is_paired(vocabulary):
        extended = _extend_marian(vocabulary, alphabet)
    else:
        extended = pack(extend_tokenizer(tokenizer_from(unpack(vocabulary)), alphabet))
    if extended == vocabulary:
        return vocabulary, []

    before = load_tokenizer(vocabulary)
    after = load_tokenizer(extended)
    if after.vocabulary()[: before.vocab_size] != before.vocabulary():
        raise InputError("This tokenizer cannot gain characters without renumbering its tokens.")
    gained = [
        each for each in alphabet.characters if _tokens_of(before, each) != _tokens_of(after, each)
    ]
    return extended, gained


def special_strings(vocabulary: bytes) -> list[str]:
    """The strings that `transformers` would take for special tokens if a text held them."""
    tokenizer = load_tokenizer(vocabulary)
    if not isinstance(tokenizer, PretrainedTokenizer):
        return []
    return [piece for piece in tokenizer.pieces(sorted(tokenizer.special)) if piece]


def changed_characters(tokenizer: Tokenizer, target: str) -> set[str]:
    """The characters that a target loses on its way through the tokenizer, or else gains."""
    target = tidy(target)
    returned = tokenizer.decode(tokenizer.encode_exactly(target, target=True))
    if returned == target:
        return set()
    lost = Counter(target) - Counter(returned)
    gained = Counter(returned) - Counter(target)
    moved = {ours for ours, theirs in zip(target, returned, strict=False) if ours != theirs}
    return set(lost or gained or moved)


def _extend_marian(vocabulary: bytes, alphabet: Alphabet) -> bytes:
    """Both sides gain the same characters, so that the model can learn to copy them."""
    files = unpack(vocabulary)
    *sides, table_name = PAIRED_FILES
    table: dict[str, int] = json.loads(files[table_name])
    size = len(table)
    for side in sides:
        files[side], pieces = extend_model_with_table(files[side], table, alphabet)
        for piece in pieces:
            table[piece] = len(table)
    if len(table) > size:
        files[table_name] = json.dumps(table).encode()
    return pack(files)


def _tokens_of(tokenizer: Tokenizer, character: str) -> list[list[int]]:
    """A character's tokens at the start of a word and within one, on each side."""
    return [tokenizer.encode_exactly(character + character, side) for side in (False, True)]
