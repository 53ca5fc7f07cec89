"""Short stand-ins for long placeholders, so that a model never reads an inline image."""

import re
from collections.abc import Sequence
from itertools import count

from .placeholders import Kind, Part
from .words import cut_at

LONGEST_SHOWN = 80  # characters; a longer placeholder reaches the model as a stand-in
FIRST_NUMBER = 12


class StandIns:
    """The stand-ins of one text. Each is of the same kind as the placeholder that it hides."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.by_original: dict[str, str] = {}
        long = [part for part in parts if _is_long(part)]
        shown = " ".join(part.text for part in parts if not _is_long(part)) if long else ""
        used = set(re.findall(r"\d+", shown))
        numbers = (number for number in count(FIRST_NUMBER) if str(number) not in used)
        for part in long:
            if part.text not in self.by_original:
                self.by_original[part.text] = _stand_in(part, next(numbers))
        self.originals = {short: original for original, short in self.by_original.items()}

    def shortened(self, parts: Sequence[Part]) -> list[Part]:
        """Return the parts with a stand-in for each long placeholder."""
        return [
            part._replace(text=self.by_original.get(part.text, part.text))
            if _is_long(part)
            else part
            for part in parts
        ]

    def restored(self, text: str, longest: int | None = None) -> str:
        """Return a text with the placeholders for its stand-ins, cut to `longest` if given."""
        pieces = cut_at(self.originals, text)
        ellipsis = "..." if longest else ""
        pieces[1::2] = [self.originals[piece][:longest] + ellipsis for piece in pieces[1::2]]
        return "".join(pieces)


def _is_long(part: Part) -> bool:
    """Whether a part is a placeholder that is too long to show to a model."""
    return part.kind not in (Kind.TEXT, Kind.TERM) and len(part.text) > LONGEST_SHOWN


def _stand_in(part: Part, number: int) -> str:
    """Return a short placeholder of the same kind as this one, which holds the number."""
    if part.name:
        opening = "</" if part.text[1] == "/" else "<"
        closing = "/>" if part.text.endswith("/>") else ">"
        return f'{opening}{part.name} id="{number}"{closing}'
    if part.kind != Kind.FIELD:
        return f"<!--{number}-->"
    return f"{{:{number}}}" if part.keeps_its_turn else f"{{{number}}}"
