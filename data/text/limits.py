"""The limits on what is translated, which keep the work in proportion to the text."""

from collections.abc import Sequence

import regex

from ... import InputError
from .placeholders import Kind, Part

LONGEST_TERM = 200  # characters
LONGEST_TERM_TRANSLATION = 400  # characters
LONGEST_PLACEHOLDER = 10_000_000  # characters, which is enough for an inline image
MOST_COMBINING_MARKS = 200  # in a row; normalising them takes time in the square of their number
GLOSSARY_GROWTH = 10  # how many times as long a text may be with its terms translated
_TOO_MANY_MARKS = regex.compile(rf"(?<!\p{{M}})\p{{M}}{{{MOST_COMBINING_MARKS + 1}}}")


class TextRefused(InputError):
    """One of the texts to translate is past a limit."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(number, cause)
        self.number = number  # counts the texts given, from 1
        self.cause = cause

    def __str__(self) -> str:
        return f"text {self.number}: {self.cause}."


def check_term(term: str, translation: str) -> None:
    """Refuse a glossary's entry if one of its sides is too long."""
    if len(term) > LONGEST_TERM:
        raise InputError(
            f"the term {term[:30]!r}... has {len(term):,} characters, "
            f"and the limit is {LONGEST_TERM}."
        )
    if len(translation) > LONGEST_TERM_TRANSLATION:
        raise InputError(
            f"the translation of the term {term[:30]!r} has {len(translation):,} characters, "
            f"and the limit is {LONGEST_TERM_TRANSLATION}."
        )


def check_marks(text: str, number: int) -> None:
    """Refuse a text with more combining marks on one letter than any language has."""
    if not text.isascii() and _TOO_MANY_MARKS.search(text):
        raise TextRefused(number, f"it has over {MOST_COMBINING_MARKS} combining marks in a row")


def check_placeholders(parts: Sequence[Part], number: int) -> None:
    """Refuse a text with a placeholder that is too long."""
    for part in parts:
        if part.kind != Kind.TEXT and len(part.text) > LONGEST_PLACEHOLDER:
            raise TextRefused(
                number,
                f"the placeholder {part.text[:30]!r}... has {len(part.text):,} characters, "
                f"and the limit is {LONGEST_PLACEHOLDER:,}",
            )


def check_growth(parts: Sequence[Part], number: int) -> None:
    """Refuse a text that the translations of its terms would make many times as long."""
    length = sum(len(part.text) for part in parts)
    with_terms = sum(len(part.output) for part in parts)
    limit = GLOSSARY_GROWTH * length + LONGEST_TERM_TRANSLATION
    if with_terms > limit:
        raise TextRefused(
            number,
            f"the glossary would take its {length:,} characters to {with_terms:,}, "
            f"and the limit is {limit:,}",
        )
