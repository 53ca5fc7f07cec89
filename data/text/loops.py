"""Telling a translation that goes round in circles from right text."""

import re

import regex

ROUNDS = 4  # the same letters this many times in a row are a loop
LONGEST_UNIT = 60  # letters
LONGEST_RATIO = 3  # of a translation's length to its source's,
EXTRA_CHARACTERS = 40  # beyond which it may have so many characters

# Digits count, so that "No. 1, No. 2, No. 3, No. 4" is no loop.
_LETTERS = regex.compile(r"[\p{L}\p{M}\p{N}]+")
# A single letter counts only within a word or as a word, since "saa aamulla" has four in a row.
_STUTTER = regex.compile(r"(\p{L})\1{3}|(?<!\w)(\p{L})(?:\W++\2(?!\w)){3}")
# Right spellings with four like letters: a Roman numeral, and Estonian compounds such as jäääär.
_SPELT_SO = regex.compile(r"\b[MDCLXVI]{4,15}\b|(?<=\p{L})(?<![äöõu])([äöõu])\1{3}(?!\1)(?=\p{L})")
# How many letters of an alphabet one character of these scripts may stand for.
_LETTERS_PER_CHARACTER = {
    regex.compile(r"\p{Han}"): 6,
    regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Hangul}\p{Ethiopic}]"): 2,
}
_LETTERS_OF_A_GLOSS = 20  # a name in these scripts is often both spelt and explained


def repeats(source: str, translation: str, rounds: int = ROUNDS) -> bool:
    """Whether a translation loops where its source does not, or runs far too long."""
    if len(translation) > LONGEST_RATIO * _length_in_letters(source) + EXTRA_CHARACTERS:
        return True
    return loops(translation, rounds) and not has_repetition(source, rounds)


def loops(text: str, rounds: int = ROUNDS) -> bool:
    """Whether a text has the same letters or words so many times in a row."""
    # The first search only spares most texts the slower second.
    if _STUTTER.search(text.casefold()) and _STUTTER.search(_SPELT_SO.sub("0", text).casefold()):
        return True
    letters = _letters(text)
    runs = _run_pattern(2, rounds, letters).finditer(letters)
    return any(not run[1].isdecimal() for run in runs)


def has_repetition(source: str, rounds: int = ROUNDS) -> bool:
    """Whether a source gives its translation any cause to repeat itself, as 哈哈哈哈 does."""
    letters = _letters(source)
    runs = _run_pattern(1, rounds, letters).finditer(letters)
    return any(not run[1].isdecimal() for run in runs)


def closes_loop(text: str, new: int) -> bool:
    """Whether a loop ends within the last `new` letters of a text that is being written."""
    backwards = _letters(text)[::-1]
    pattern = _run_pattern(2, ROUNDS, backwards)
    runs = (pattern.match(backwards, start) for start in range(new))
    return any(run and not run[1].isdecimal() for run in runs)


def _letters(text: str) -> str:
    """Return a text's letters and digits alone, with their case folded."""
    return "".join(_LETTERS.findall(text.casefold()))


def _run_pattern(shortest_unit: int, rounds: int, text: str) -> re.Pattern[str]:
    """Return a pattern for some characters, its group 1, that come `rounds` times in a row.

    It tries no unit that is too long to come so often in this text.
    """
    longest_unit = max(shortest_unit, min(LONGEST_UNIT, len(text) // rounds))
    return re.compile(rf"(.{{{shortest_unit},{longest_unit}}}?)\1{{{rounds - 1}}}")


def _length_in_letters(text: str) -> int:
    """Estimate how many letters a text would take in an alphabet."""
    if text.isascii():
        return len(text)
    extra = 0
    for script, letters in _LETTERS_PER_CHARACTER.items():
        extra += (letters - 1) * len(script.findall(text))
    return len(text) + extra + _LETTERS_OF_A_GLOSS if extra else len(text)
