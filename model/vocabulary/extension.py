"""Extending any kind of vocabulary, and checking that a text comes back from it."""

from collections import Counter
from typing import TypeVar

from ... import InputError
from ...data.text.normalization import tidy
from .alphabet import Alphabet
from .tokenizer import Tokenizer, Vocabulary

AnyVocabulary = TypeVar("AnyVocabulary", bound=Vocabulary)


def extend(vocabulary: AnyVocabulary, alphabet: Alphabet) -> tuple[AnyVocabulary, list[str]]:
    """Return the vocabulary extended to spell the alphabet, and the characters that it gained."""
    extended = vocabulary.extended(alphabet)
    if extended == vocabulary:
        return vocabulary, []

    before = vocabulary.tokenizer()
    after = extended.tokenizer()
    if after.vocabulary()[: before.vocab_size] != before.vocabulary():
        raise InputError("This tokenizer cannot gain characters without renumbering its tokens.")
    gained = [
        character
        for character in alphabet.characters
        if _tokens_of(before, character) != _tokens_of(after, character)
    ]
    return extended, gained


def changed_characters(tokenizer: Tokenizer, target: str) -> set[str]:
    """Return the characters that a target loses on its way through the tokenizer, or else gains."""
    target = tidy(target)
    returned = tokenizer.decode(tokenizer.encode_exactly(target, target=True))
    if returned == target:
        return set()
    lost = Counter(target) - Counter(returned)
    gained = Counter(returned) - Counter(target)
    moved = {ours for ours, theirs in zip(target, returned, strict=False) if ours != theirs}
    return set(lost or gained or moved)


def _tokens_of(tokenizer: Tokenizer, character: str) -> list[list[int]]:
    """Return a character's tokens at the start of a word and within one, on each side."""
    return [tokenizer.encode_exactly(character + character, side) for side in (False, True)]
