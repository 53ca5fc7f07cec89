"""The names of a corpus's two sides: languages, or roles such as a text and its label."""

from typing import NamedTuple


class Languages(NamedTuple):
    """A source language and a target language, as codes."""

    source: str
    target: str

    @property
    def name(self) -> str:
        """The name of the direction, such as en-de."""
        return "-".join(self)

    @property
    def swapped(self) -> "Languages":
        """The reverse direction, with source and target exchanged."""
        return Languages(self.target, self.source)

    @property
    def unit(self) -> str:
        """The word that messages use for one entry of a corpus: "pair"."""
        return "pair"


class Roles(Languages):
    """The names of the two sides where they are not languages, such as a text and its label.

    A document has only the first side.
    """

    @property
    def unit(self) -> str:
        """The word that messages use for one entry of a corpus: "document" or "text"."""
        return "document" if self == DOCUMENTS else "text"


DOCUMENTS = Roles("text", "output")
LABELS = Roles("text", "label")
SUMMARIES = Roles("text", "summary")
