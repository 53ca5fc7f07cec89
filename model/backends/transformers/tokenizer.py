"""The tokenizer of a public checkpoint, which `transformers` runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from typing import Any, Self, cast

import numpy as np

from ....data.text.normalization import tidy
from ...libraries import library
from ...tokens import Tokens
from ...vocabulary.alphabet import Alphabet
from ...vocabulary.tokenizer import Tokenizer, Vocabulary
from .chat import ChatPrompt
from .library import tokenizer_from
from .tokenizer_extension import extend_tokenizer

# What a prompt changes in the tokens of a text is kept in the tokenizer's config, under these keys.
SPACES = "attnflow_spaces"  # Whether a space opens the source, and whether one opens the target.
CHAT = "attnflow_chat"  # The fields of a `ChatPrompt`, if a text is tokenized within one.
END_TOKENS = "attnflow_end_tokens"  # These are as in `CheckpointConfig.end_tokens`.
# The library keeps `split_special_tokens` as a state of its tokenizer, which each call sets.
_encoding = Lock()


def own_end_token(tokenizer: Any) -> int | None:
    """Return the token with which the library's tokenizer ends a text, if it has one."""
    token = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
    return cast(int | None, token)


@dataclass(frozen=True)
class TransformersVocabulary(Vocabulary):
    """The files that a tokenizer of `transformers` saves."""

    direction_prefixes: Mapping[tuple[str, str], tuple[int, ...]] = field(default_factory=dict)

    def tokenizer(self) -> "PretrainedTokenizer":
        """Load the tokenizer that these files make up."""
        return PretrainedTokenizer(self)

    def extended(self, alphabet: Alphabet) -> Self:
        """Return the vocabulary with a token for each character of the alphabet."""
        return replace(self, files=extend_tokenizer(tokenizer_from(self.files), alphabet))


class PretrainedTokenizer(Tokenizer):
    """A tokenizer of `transformers`, which leaves the special tokens to the prompt template."""

    def __init__(self, vocabulary: TransformersVocabulary) -> None:
        inner = tokenizer_from(vocabulary.files)
        self.inner = inner
        self.vocab_size = len(inner)
        self.direction_prefixes = vocabulary.direction_prefixes
        self.opens_with_space = inner.init_kwargs.get(SPACES, [False, False])
        self.chat = ChatPrompt(**inner.init_kwargs[CHAT]) if CHAT in inner.init_kwargs else None
        self.eos_id, *self.other_end_ids = inner.init_kwargs.get(END_TOKENS, [own_end_token(inner)])
        masks = inner.mask_token_id, inner.unk_token_id, self.eos_id
        self.unk_id = next(token for token in masks if token is not None)

    def encode_exactly(self, text: str, target: bool = False) -> list[int]:
        """Return a text's tokens. What looks like a special token in it is text."""
        if text and self.opens_with_space[target]:
            text = f" {text}"
        # A tokenizer that is written in Python must have been saved with this setting.
        as_text = self.inner.is_fast or self.inner.split_special_tokens
        return self._encode(text, split_special_tokens=as_text)

    def encode(
        self, texts: Sequence[str], limit: int | None = None, *, target: bool = False
    ) -> list[Tokens]:
        """Return each text's tokens and the end token. A source has those that it has in a chat."""
        if target or not self.chat:
            return super().encode(texts, limit, target=target)
        room = limit - 1 if limit else limit
        rows = (self._encode_in_chat(self.chat, tidy(text)) for text in texts)
        return [np.array([*row[:room], self.eos_id]) for row in rows]

    def _encode_in_chat(self, chat: ChatPrompt, text: str) -> list[int]:
        """Return the tokens that a text has within a conversation. It cannot end its own turn."""
        if not text:
            return []
        whole = self._encode(chat.prefix + text + chat.suffix, split_special_tokens=False)
        tokens = chat.text_among(whole)
        if tokens is None or not self.special.isdisjoint(tokens):
            return self.encode_exactly(chat.lead + text + chat.trail)
        return tokens

    def _encode(self, text: str, split_special_tokens: bool) -> list[int]:
        """Return the library's tokens for a text, with none added around them."""
        options = {"add_special_tokens": False, "verbose": False}
        with _encoding:
            tokens = self.inner.encode(text, split_special_tokens=split_special_tokens, **options)
        return list(tokens)

    def encode_lines(self, text: str) -> list[list[int]]:
        """Return the tokens of each line. One token may hold several line breaks."""
        lines: list[list[int]] = [[] for _ in text.split("\n")]
        line = 0
        for token in self.encode_exactly(text):
            lines[line].append(token)
            line += self.spelling(token).count(b"\n")
        return lines

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the normalized text of these tokens, without the special ones."""
        return tidy(self.inner.decode(list(tokens), skip_special_tokens=True))

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        """Return the name of each of these tokens, or an empty string for one that has none."""
        return [self._pieces[token] for token in tokens]

    def reserved(self) -> list[int]:
        """Return the special and the nameless tokens, but not the end token.

        BART's start token is spared too. It stands for no text, and BART writes it by itself.
        """
        inner = self.inner
        spared = {self.eos_id}
        if inner.eos_token and inner.encode("") == [inner.bos_token_id, self.eos_id]:
            spared.add(inner.bos_token_id)
        nameless = {token for token, piece in enumerate(self._pieces) if not piece}
        return sorted((self.special | nameless) - spared)

    def special_strings(self) -> list[str]:
        """Return the strings that `transformers` would read as special tokens in a text."""
        return [piece for piece in self.pieces(sorted(self.special)) if piece]

    def spelling(self, token: int) -> bytes:
        """Return the UTF-8 that a token adds to a text, which may be a part of a character."""
        if token in self.special:
            return b""
        piece = self._pieces[token]
        if self._byte_of_letter and set(piece) <= self._byte_of_letter.keys():
            return bytes(self._byte_of_letter[letter] for letter in piece)
        return super().spelling(token)

    def blank(self) -> list[int]:
        """Return the tokens that are only spaces, and the end token.

        The start token is left out, since BART writes it three times before its first word.
        """
        spaces = (token for token, piece in enumerate(self._pieces) if not piece.strip("▁Ġ"))
        return [*spaces, self.eos_id]

    def _unknown_token(self) -> int | None:
        """Return the token that stands for a character outside the vocabulary, if there is one."""
        return cast(int | None, self.inner.unk_token_id)

    @cached_property
    def _pieces(self) -> list[str]:
        """The names of all tokens, in the order of their ids."""
        return [piece or "" for piece in self.inner.convert_ids_to_tokens(range(self.vocab_size))]

    @cached_property
    def special(self) -> set[int]:
        """The tokens that `decode` deletes. The library's own list lacks some that were added."""
        added = self.inner.added_tokens_decoder
        return {*self.inner.all_special_ids, *(token for token in added if added[token].special)}

    @cached_property
    def _byte_of_letter(self) -> dict[str, int]:
        """The byte that each letter of a piece stands for, as in GPT-2. Other kinds have none."""
        if self.inner.convert_tokens_to_string(["aĠa"]) != "a a":
            return {}
        letters = library("transformers.convert_slow_tokenizer").bytes_to_unicode()
        return {letter: byte for byte, letter in letters.items()}
