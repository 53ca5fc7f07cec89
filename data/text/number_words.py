"""English words for the numbers below 100, which Japanese, Chinese and Korean write in digits."""

import re
from collections.abc import Iterator

_CARDINALS = """one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty
    ninety"""
_ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
    thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth thirtieth
    fortieth fiftieth sixtieth seventieth eightieth ninetieth"""
_LISTED_NUMBERS = [*range(1, 20), *range(20, 100, 10)]
_VALUES = {
    **dict(zip(_CARDINALS.split(), _LISTED_NUMBERS, strict=True)),
    **dict(zip(_ORDINALS.split(), _LISTED_NUMBERS, strict=True)),
    "once": 1,
    "twice": 2,
}
_TENS = "|".join(word for word in _CARDINALS.split() if _VALUES[word] >= 20)
_UNITS = "|".join(word for word, value in _VALUES.items() if value < 10)
_ANY_WORD = "|".join(_VALUES)
_SPELLED_OUT = re.compile(
    rf"\b(?:({_TENS})[- ]({_UNITS})|({_ANY_WORD}))\b(?![- ](?:hundred|thousand|[mb]illion))",
    re.IGNORECASE | re.ASCII,
)


def spelled_out_numbers(text: str) -> Iterator[int]:
    """Yield the value of each number such as `two`, `Eighth` and `twenty-five`."""
    for number in _SPELLED_OUT.finditer(text):
        words = filter(None, number.groups())
        yield sum(_VALUES[word.lower()] for word in words)
