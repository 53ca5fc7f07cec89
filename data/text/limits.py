"""The limits on what is translated, which keep the work in proportion to the text."""

from ... import InputError

LONGEST_TERM = 200  # characters
LONGEST_TERM_TRANSLATION = 400  # characters
LONGEST_PLACEHOLDER = 10_000_000  # characters, which is enough for an inline image
MOST_COMBINING_MARKS = 200  # in a row; normalising them takes time in the square of their number
GLOSSARY_GROWTH = 10  # how many times as long a text may be with its terms translated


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


def longest_with_terms(length: int) -> int:
    """The most characters that a text of this length may have once its terms are translated."""
    return GLOSSARY_GROWTH * length + LONGEST_TERM_TRANSLATION
