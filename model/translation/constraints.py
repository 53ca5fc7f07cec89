"""Turning what a translation must hold, as text, into constraints on its tokens."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from ...data.text import loops
from ...data.text.masking import TextConstraints
from ...data.text.placeholders import Kind
from ...data.text.words import is_word_character
from ..search.searcher import Constraints, Phrase, Spelling
from ..vocabulary.tokenizer import Tokenizer

_BLANK_BYTES = bytes([*range(0x21), 0x7F])  # what decoding turns into a space
_LONGEST_CHARACTER = 4  # bytes
_LOOP_WINDOW = 2 * loops.ROUNDS * loops.LONGEST_UNIT  # bytes


def encode_constraints(constraints: TextConstraints, tokenizer: Tokenizer) -> Constraints:
    """Return the same constraints in a vocabulary's tokens."""
    table = _token_table(tokenizer)
    phrases = [
        Phrase(
            spellings=table.spellings_of(phrase.text),
            opens=phrase.kind == Kind.OPEN,
            closes=phrase.kind == Kind.CLOSE,
            parent=phrase.parent,
            after=phrase.after,
            starts_word=phrase.starts_word,
            ends_word=phrase.ends_word,
        )
        for phrase in constraints.phrases
    ]
    banned = table.tokens_with(constraints.banned)
    return Constraints(phrases, banned, constraints.bans_loops, table)


class TokenTable:
    """What each token of a vocabulary writes, in the terms that a constrained search asks in."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.written = tokenizer.spellings  # each token's bytes
        firsts = (written.decode(errors="replace")[:1] for written in self.written)
        self.continues_word = np.array([bool(is_word_character(first)) for first in firsts])
        self.continues_word[tokenizer.eos_id] = False
        self.is_blank: Sequence[bool] = [not text.strip(_BLANK_BYTES) for text in self.written]
        self.sizes: Sequence[int] = [len(text.strip()) for text in self.written]
        self.tokens_with = cache(self._tokens_with)

    def _tokens_with(self, characters: str) -> NDArray[np.bool_]:
        """Return a mask of the tokens that hold any of these characters."""
        wanted = set(characters.encode())
        mask = np.array([not wanted.isdisjoint(written) for written in self.written])
        mask[self.tokenizer.eos_id] = False
        return mask

    def spellings_of(self, text: str) -> list[Spelling]:
        """Return the tokens of a phrase within a sentence: after a space, and after none."""
        spellings = [self._tokens_within_sentence(space + text) for space in (" ", "")]
        return [spelling for spelling in dict.fromkeys(spellings) if spelling]

    def _tokens_within_sentence(self, text: str) -> Spelling:
        """Encode a text after a character that it does not merge with, and leave that one out."""
        for anchor in "a(0":
            before = self.tokenizer.encode_exactly(anchor, target=True)
            tokens = self.tokenizer.encode_exactly(anchor + text, target=True)
            if tokens[: len(before)] == before:
                return tuple(tokens[len(before) :])
        return ()

    def ends_in_word(self, tokens: Sequence[int]) -> bool:
        """Whether the last character of these tokens belongs to a word."""
        return bool(is_word_character(self._tail(tokens, _LONGEST_CHARACTER)[-1:]))

    def closes_loop(self, tokens: Sequence[int]) -> bool:
        """Whether the last of these tokens completes a loop."""
        return loops.closes_loop(self._tail(tokens, _LOOP_WINDOW), len(self.written[tokens[-1]]))

    def _tail(self, tokens: Sequence[int], size: int) -> str:
        """Return the whole characters among the last `size` bytes that these tokens write."""
        written = b"".join(map(self.written.__getitem__, tokens))
        return written[-size:].decode(errors="ignore")


@lru_cache(maxsize=4)
def _token_table(tokenizer: Tokenizer) -> TokenTable:
    """Return a vocabulary's table, which all copies of a model share, as it is slow to make."""
    return TokenTable(tokenizer)
