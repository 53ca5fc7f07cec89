"""Where words begin and end, and finding given phrases as whole words."""

import re
from collections import defaultdict
from collections.abc import Iterable

import regex

UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
)
# A letter of a script whose words end at a space. Korean adds particles to its words.
WORD_CHARACTER = rf"[^\W{UNSPACED}]"
is_word_character = regex.compile(WORD_CHARACTER).match
_FIGURE = re.compile(r"[-−.]?\d[\d.,:'’\s]*")


def find_phrases(phrases: Iterable[str], text: str) -> list[tuple[int, int]]:
    """Return the spans where these phrases stand whole, from left to right, the longest first.

    No pattern is made of the phrases, since compiling a long one takes time in its cube.
    """
    wanted = set(phrases)
    lengths: dict[str, set[int]] = defaultdict(set)  # by the first character
    for phrase in wanted:
        lengths[phrase[0]].add(len(phrase))
    longest_first = {first: sorted(sizes, reverse=True) for first, sizes in lengths.items()}
    spans: list[tuple[int, int]] = []
    done = 0
    for start, first in enumerate(text if wanted else ""):
        if start < done or first not in longest_first:
            continue
        for length in longest_first[first]:
            phrase = text[start : start + length]
            end = start + len(phrase)
            before = text[start - 1] if start else ""
            if phrase in wanted and _stands_whole(before, phrase, text[end : end + 1]):
                spans.append((start, end))
                done = end
                break
    return spans


def _stands_whole(before: str, phrase: str, after: str) -> bool:
    """Whether a phrase between these two characters is itself, and no part of something longer.

    An address with a letter added is another one, but %d and a number may touch a word.
    """
    if phrase[0] in "%$":
        return True
    if _FIGURE.fullmatch(phrase):
        return not (before.isdecimal() or after.isdecimal())
    joins_left = is_word_character(phrase[0]) and is_word_character(before)
    joins_right = is_word_character(phrase[-1]) and is_word_character(after)
    return not (joins_left or joins_right)


def cut_at(phrases: Iterable[str], text: str) -> list[str]:
    """Cut a text at these phrases, as `re.split` does: each piece of odd index is a phrase."""
    pieces = []
    done = 0
    for start, end in find_phrases(phrases, text):
        pieces += [text[done:start], text[start:end]]
        done = end
    return [*pieces, text[done:]]
