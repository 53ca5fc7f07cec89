"""Making untidy text look like the text that a model was trained on."""

import re
from collections.abc import Callable

import regex

from ...data.text.languages import base_language
from ...data.text.placeholders import Kind, Part
from ..vocabulary.tokenizer import Tokenizer

_LATIN_LIKE = r"\p{Latin}\p{Cyrillic}\p{Greek}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}"
_INVISIBLE = regex.compile(
    rf"""(?:  # These belong to the spelling: of an emoji, a flag, Persian or Hindi, and so on.
        [\p{{Extended_Pictographic}}\p{{Emoji_Modifier}}\ufe0f]\u200d(?=\p{{Extended_Pictographic}})
      | \U0001f3f4[\U000e0020-\U000e007f]+
      | [[\p{{L}}\p{{M}}]--[{_LATIN_LIKE}]][\u200c\u200d\u180e]+
      | \p{{Prepended_Concatenation_Mark}}
    )(*SKIP)(*FAIL) | [\p{{Cf}}\u034f]""",
    regex.VERBOSE | regex.V1,
)
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:['’]\p{L}+)?")
_MINOR_WORDS = re.compile(  # which an English headline leaves in lower case
    "an?|the|and|but|n?or|as|at|by|for|from|in|into|of|off|on|onto|out|over|per|to|up|via|vs|with"
    "|about|after|across|along|around|before|behind|between|during|near|through|under|without"
)
CAPITALISE_NOUNS = ("de", "lb")
KNOWS_NAMES = 16_000  # pieces; a smaller vocabulary has few names, and lacks many everyday words
HEADLINE_WORDS = 4


def visible(text: str) -> str:
    """Without soft hyphens, zero-width spaces, direction marks and the other format characters."""
    return text if text.isprintable() else str(_INVISIBLE.sub("", text))


def in_capitals(text: str, language: str = "") -> str:
    """With no letter turned into another, so that lowering the case gives it back."""
    dotted = base_language(language) in ("tr", "az")
    return (text.replace("i", "İ") if dotted else text).replace("ß", "ẞ").upper()


def _words_of(parts: list[Part]) -> str:
    return " ".join(part.text for part in parts if part.kind == Kind.TEXT)


def is_in_capitals(parts: list[Part]) -> bool:
    text = _words_of(parts)
    return text.isupper() and sum(map(str.isupper, text)) > 1


class Recaser:
    """It takes a spelling with fewer pieces for the one that the model has seen more often."""

    def __init__(self, tokenizer: Tokenizer, language: str) -> None:
        self.tokenizer, self.language = tokenizer, base_language(language)
        self.keeps_names = tokenizer.vocab_size >= KNOWS_NAMES or self.language in CAPITALISE_NOUNS

    def __call__(self, parts: list[Part]) -> list[Part]:
        """A sentence in capitals or in Title Case, in ordinary case. Any other keeps its names."""
        if (text := _words_of(parts))[1:].islower():
            return parts
        words, capitals = _WORD.findall(text), is_in_capitals(parts)
        if not capitals and not self._is_headline(words):
            return self._changed(parts, self._unshouted)
        changed = self._changed(parts, lambda word: self._ordinary(word, capitals))
        gain = self._length(text) - self._length(_words_of(changed))
        return changed if gain > 0 or (gain == 0 and len(words) >= HEADLINE_WORDS) else parts

    def _is_headline(self, words: list[str]) -> bool:
        major = [w for w in words[1:] if self.language != "en" or not _MINOR_WORDS.fullmatch(w)]
        return bool(major) and not any(map(str.islower, major))

    def _changed(self, parts: list[Part], change: Callable[[str], str]) -> list[Part]:
        changed, begun = [], False

        def word(found: "regex.Match[str]") -> str:
            nonlocal begun
            new, was_begun, begun = change(found[0]), begun, True
            return new if was_begun else found[0][0] + new[1:]

        for part in parts:
            begun |= part.kind in (Kind.FIELD, Kind.TERM)
            is_text = part.kind == Kind.TEXT
            changed.append(part._replace(text=_WORD.sub(word, part.text)) if is_text else part)
        return changed

    def _ordinary(self, word: str, all_capitals: bool) -> str:
        if not all_capitals and not (word[1:].islower() or len(word) == 1):  # NASA, iPhone
            return self._unshouted(word)
        lower = self._lower(word)
        capitalised = word[0] + lower[1:]
        if self.language == "en" and re.fullmatch("i(['’].*)?", lower):
            return capitalised
        if not self.keeps_names:
            return lower
        spellings = [lower, capitalised] if all_capitals else [capitalised, lower]
        return min(spellings, key=self._length)

    def _unshouted(self, word: str) -> str:
        """A word in capitals is lowered only if it is then an everyday one, as README is not."""
        if len(word) < 3 or not word.isupper():
            return word
        ordinary = self._ordinary(word, all_capitals=True)
        return ordinary if self._length(ordinary) == 1 and self._length(word) > 2 else word

    def _lower(self, word: str) -> str:
        dotless = word.replace("I", "ı") if self.language in ("tr", "az") else word
        return dotless.replace("İ", "i").lower()

    def _length(self, text: str) -> int:
        """In tokens within a sentence, where some tokenizers have others than at its start."""
        encode = self.tokenizer.encode_exactly
        return len(encode(f"a {text}")) - len(encode("a"))
