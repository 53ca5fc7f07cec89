"""What to look at before scoring: the text's language, its accents, and what TER would cost."""

import unicodedata
from collections.abc import Sequence
from itertools import chain, product

import regex

from .metrics import QUICK, USUAL, Texts, ter_splits_characters
from .references import first_of_each_line
from .tokenizers import tokenizer_for

TER_SECONDS = 30.0
# sacreBLEU's TER takes about this long, times the cube of a sentence's length, on one core.
_SECONDS_BY_WORDS, _SECONDS_BY_CHARACTERS = 0.3e-6, 1.2e-6
_SCRIPTS = {"zh": "Han", "th": "Thai", "lo": "Lao", "km": "Khmer", "my": "Myanmar", "bo": "Tibetan"}
_KANA = r"[\p{Hiragana}\p{Katakana}]"


def ter_seconds(
    systems: Sequence[Texts], references: Sequence[Texts], language: str | None
) -> float:
    """An estimate from the lengths alone, so that the same texts always get the same metrics."""
    by_characters = ter_splits_characters(language)
    length = len if by_characters else lambda text: len(text.split())
    pairs = chain.from_iterable(zip(*two, strict=True) for two in product(systems, references))
    cubes = sum(max(map(length, pair)) ** 3 for pair in pairs)
    return cubes * (_SECONDS_BY_CHARACTERS if by_characters else _SECONDS_BY_WORDS)


def unspaced_language(texts: Texts) -> str | None:
    """The language, by its script, if most of the text has no spaces between its words."""
    text = " ".join(texts[:: len(texts) // 200 + 1])
    counts = {code: len(regex.findall(rf"\p{{{name}}}", text)) for code, name in _SCRIPTS.items()}
    kana, code = len(regex.findall(_KANA, text)), max(counts, key=counts.__getitem__)
    # One of these characters says as much as several letters, and a segmenter leaves few in a run.
    letters, words = counts[code] + kana, sum(not word.isascii() for word in text.split())
    if letters <= sum(map(str.isalpha, text)) / 4 or letters < 3 * words:
        return None
    return "ja" if kana > letters / 10 else code


def doubts(
    systems: Sequence[Texts], references: Sequence[Texts], language: str | None
) -> list[str]:
    """Why the scores would be too low, if they would. The text is scored as it is even so."""
    found = []
    seen = unspaced_language(first_of_each_line(references))
    if seen and tokenizer_for(language) == "13a":
        found.append(
            f"The references have no spaces between words, as in {seen}, but {language} is split "
            "at spaces. So BLEU and TER mean little. Go by chrF, or correct the target language."
        )
    text = "\n".join(chain(*systems, *references))
    letters = () if unicodedata.is_normalized("NFC", text) else set(regex.findall(r"\X", text))
    composed = {each: unicodedata.normalize("NFC", each) for each in letters}
    if twice := [same for each, same in composed.items() if same != each and same in letters]:
        found.append(
            f"Letters such as {min(twice)} come both composed (NFC) and decomposed (NFD), and the "
            "two do not match. Give all files the same Unicode normalisation."
        )
    return found


def usual_metrics(sets: Sequence[Sequence[Texts]], language: str | None) -> Sequence[str]:
    """For sets with these references. TER's cost goes by them, so all models get the same."""
    seconds = max(ter_seconds([first_of_each_line(each)], each, language) for each in sets)
    return USUAL if seconds <= TER_SECONDS else QUICK
