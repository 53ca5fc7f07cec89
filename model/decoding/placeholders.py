"""What must come through a translation unchanged: addresses, format fields and tags."""

import re
from collections import Counter
from itertools import count

PLACEHOLDER = re.compile(
    r"""
      (?:\b(?:https?|ftp)://|\bwww\.)[^\s<>"]*[^\s<>".,;:!?')\]]     # an address
    | (?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+                       # e-mail
    | \{\{[^{}]{1,80}\}\} | [$%]?\{[^{}\s]{0,80}\}                   # {{ name }}, {0}, ${name}
    | (?<!\d)%(?:\(\w+\)|\d+\$)?[-+0]?\d*(?:\.\d+)?l{0,2}[sdifux@](?![a-z])  # %s, %1$d, %(name)s
    | </?[A-Za-z][\w:-]*(?:\s+[\w:-]+=(?:"[^"]*"|'[^']*'))*\s*/?>    # <b>, <a href="...">
    """,
    re.VERBOSE | re.ASCII,
)
_NUMBER = re.compile(r"\d+")


def lost(source: str, translation: str) -> list[str]:
    """The placeholders of the source that the translation lacks."""
    wanted, found = (Counter(PLACEHOLDER.findall(text)) for text in (source, translation))
    return list((wanted - found).elements())


def is_all_placeholders(text: str) -> bool:
    rest, number = PLACEHOLDER.subn("", text)
    return number > 0 and not any(map(str.isalpha, rest))


def disguise(text: str) -> tuple[str, dict[str, str]]:
    """The text with a number for each placeholder, since any model has learnt to copy numbers."""
    numbers = (str(n) for n in count(12) if str(n) not in text)
    originals: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        originals[number := next(numbers)] = found[0]
        return f" {number} "

    return PLACEHOLDER.sub(stand_in, text), originals


def reveal(translation: str, originals: dict[str, str]) -> str:
    return _NUMBER.sub(lambda found: originals.get(found[0], found[0]), translation)
