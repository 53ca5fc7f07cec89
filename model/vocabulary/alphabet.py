"""The characters that a vocabulary has to spell."""

from dataclasses import dataclass
from typing import Self

RARE = -100.0  # A new piece has this log-probability, so it is taken only where no other fits.


@dataclass(frozen=True)
class Alphabet:
    """The characters of a training text."""

    read: frozenset[str] = frozenset()
    """Characters of the inputs. Each needs a token, and may be normalized first."""
    written: frozenset[str] = frozenset()
    """Characters of the targets. Each must come back from its tokens unchanged."""
    special_strings: frozenset[str] = frozenset()
    """Text in the targets that looks like a special token, such as the HTML tag `</s>`."""

    @property
    def characters(self) -> list[str]:
        """All characters of the inputs and the targets, sorted."""
        return sorted(self.read | self.written)

    def __or__(self, other: Self) -> Self:
        return type(self)(
            self.read | other.read,
            self.written | other.written,
            self.special_strings | other.special_strings,
        )


def visible_name(character: str) -> str:
    """Return the character itself, or its code point if it would not show in a message."""
    if character.isprintable() and not character.isspace():
        return character
    return f"U+{ord(character):04X}"
