"""Truecasing: giving text in capitals or in Title Case the case that a model was trained on."""

import re
from collections.abc import Callable

import regex

from .languages import base_language
from .placeholders import Kind, Part
from .words import cut_at

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:['’]\p{L}+)?")
_MINOR_WORDS = re.compile(  # An English headline leaves these in lower case.
    "an?|the|and|but|n?or|as|at|by|for|from|in|into|of|off|on|onto|out|over|per|to|up|via|vs|with"
    "|about|after|across|along|around|before|behind|between|during|near|through|under|without"
)
LANGUAGES_THAT_CAPITALISE_NOUNS = ("de", "lb")
LANGUAGES_WITH_DOTLESS_I = ("tr", "az")
# A smaller vocabulary than this has few names, and lacks many everyday words.
PIECES_TO_KNOW_NAMES = 16_000
HEADLINE_WORDS = 4


def in_capitals(text: str, language: str = "") -> str:
    """Return the text in upper case, in such a way that lowering the case gives it back."""
    if base_language(language) in LANGUAGES_WITH_DOTLESS_I:
        text = text.replace("i", "İ")
    return text.replace("ß", "ẞ").upper()


def translation_in_capitals(source: list[Part], translation: str, language: str) -> str:
    """Return a translation in upper case, but for the placeholders and terms of its source."""
    kept = [part.output for part in source if part.kind != Kind.TEXT]
    pieces = cut_at(kept, translation)
    pieces[::2] = [in_capitals(piece, language) for piece in pieces[::2]]
    return "".join(pieces)


def is_in_capitals(parts: list[Part]) -> bool:
    """Whether a sentence's ordinary text has several capitals and no small letter."""
    text = _ordinary_text(parts)
    return text.isupper() and sum(map(str.isupper, text)) > 1


def _ordinary_text(parts: list[Part]) -> str:
    """Return a sentence's text, with a space in place of its placeholders and terms."""
    return " ".join(part.text for part in parts if part.kind == Kind.TEXT)


class Truecaser:
    """Puts sentences in ordinary case, going by a model's subword vocabulary.

    The spelling with fewer tokens is taken for the one that the model has seen more often.
    """

    def __init__(self, encode: Callable[[str], list[int]], vocab_size: int, language: str) -> None:
        self.encode = encode
        self.language = base_language(language)
        self.keeps_names = (
            vocab_size >= PIECES_TO_KNOW_NAMES or self.language in LANGUAGES_THAT_CAPITALISE_NOUNS
        )

    def __call__(self, parts: list[Part]) -> list[Part]:
        """Put a sentence in capitals or in Title Case in ordinary case. Others keep their names."""
        text = _ordinary_text(parts)
        if text[1:].islower():
            return parts
        words = _WORD.findall(text)
        all_capitals = is_in_capitals(parts)
        if not all_capitals and not self._is_headline(words):
            return self._change_words(parts, self._lower_if_everyday)
        recased = self._change_words(parts, lambda word: self._truecase(word, all_capitals))
        tokens_saved = self._count_tokens(text) - self._count_tokens(_ordinary_text(recased))
        if tokens_saved > 0 or (tokens_saved == 0 and len(words) >= HEADLINE_WORDS):
            return recased
        return parts

    def _is_headline(self, words: list[str]) -> bool:
        """Whether each word after the first has a capital, but for English's minor words."""
        major = words[1:]
        if self.language == "en":
            major = [word for word in major if not _MINOR_WORDS.fullmatch(word)]
        return bool(major) and not any(map(str.islower, major))

    def _change_words(self, parts: list[Part], change: Callable[[str], str]) -> list[Part]:
        """Apply `change` to each word of a sentence, but keep the sentence's first letter."""
        has_begun = False

        def replacement(word: "regex.Match[str]") -> str:
            nonlocal has_begun
            changed = change(word[0])
            if not has_begun:
                changed = word[0][0] + changed[1:]
            has_begun = True
            return changed

        changed_parts = []
        for part in parts:
            if part.kind in (Kind.FIELD, Kind.TERM):
                has_begun = True
            if part.kind == Kind.TEXT:
                part = part._replace(text=_WORD.sub(replacement, part.text))
            changed_parts.append(part)
        return changed_parts

    def _truecase(self, word: str, all_capitals: bool) -> str:
        """Return the usual spelling of a word of a headline, or of a sentence in capitals."""
        has_inner_capitals = len(word) > 1 and not word[1:].islower()  # NASA, iPhone
        if has_inner_capitals and not all_capitals:
            return self._lower_if_everyday(word)
        lower = self._lower(word)
        capitalised = word[0] + lower[1:]
        if self.language == "en" and re.fullmatch("i(['’].*)?", lower):
            return capitalised
        if not self.keeps_names:
            return lower
        spellings = [lower, capitalised] if all_capitals else [capitalised, lower]
        return min(spellings, key=self._count_tokens)

    def _lower_if_everyday(self, word: str) -> str:
        """Put a word in capitals in ordinary case if it is then one token, as README is not."""
        if len(word) < 3 or not word.isupper():
            return word
        ordinary = self._truecase(word, all_capitals=True)
        if self._count_tokens(ordinary) == 1 and self._count_tokens(word) > 2:
            return ordinary
        return word

    def _lower(self, word: str) -> str:
        """Return a word in lower case, with the language's rule for a dotted and a dotless I."""
        if self.language in LANGUAGES_WITH_DOTLESS_I:
            word = word.replace("I", "ı")
        return word.replace("İ", "i").lower()

    def _count_tokens(self, text: str) -> int:
        """Count a text's tokens within a sentence, which may differ from those at its start."""
        return len(self.encode(f"a {text}")) - len(self.encode("a"))
