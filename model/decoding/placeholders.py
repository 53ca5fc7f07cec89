"""What must come through a translation unchanged: addresses, format fields and tags."""

import re
from collections import Counter
from itertools import accumulate, count, pairwise

# An address ends at a space or a quotation mark, and where a script without spaces begins.
_NOT_IN_ADDRESS = r'\s<>"«»\u0e00-\u0eff\u2000-\u206f\u2e80-\ud7af\uff00-\uffef'
_ADDRESS = rf"\b(?:(?:https?|ftp)://|www\.)[^{_NOT_IN_ADDRESS}]*[^{_NOT_IN_ADDRESS}.,;:!?')\]]"
PLACEHOLDER = re.compile(
    _ADDRESS
    + r"""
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


def rejoined(sentences: list[str]) -> list[str]:
    """The same text, without the cuts that fall inside a placeholder."""
    text = "".join(sentences)
    inside = {at for found in PLACEHOLDER.finditer(text) for at in range(*found.span())[1:]}
    cuts = [at for at in accumulate(map(len, sentences), initial=0) if at not in inside]
    return [text[start:end] for start, end in pairwise(cuts)]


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
