"""The one normal form of a text, in which it is cleaned, compared and given to a model."""

import re
import unicodedata

import regex

_SPACES_AND_CONTROLS = re.compile("[\x00-\x20\x7f-\x9f\u2028\u2029\ufeff]+")
_LATIN_LIKE = r"\p{Latin}\p{Cyrillic}\p{Greek}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}"
_INVISIBLE = regex.compile(
    rf"""(?:  # These belong to the spelling: of an emoji, a flag, Persian or Hindi, and so on.
        [\p{{Extended_Pictographic}}\p{{Emoji_Modifier}}\ufe0f]\u200d(?=\p{{Extended_Pictographic}})
      | \U0001f3f4[\U000e0020-\U000e007f]+
      | [[\p{{L}}\p{{M}}]--[{_LATIN_LIKE}]][\u200c\u200d\u180e]+
      | \p{{Prepended_Concatenation_Mark}}
    )(*SKIP)(*FAIL) | [\p{{Cf}}\u034f]""",
    regex.VERBOSE | regex.V1,
)


def tidy(text: str) -> str:
    """Return the text in NFC, with one plain space for each run of spaces and control characters.

    NFKC is not used, as it would rewrite full-width punctuation, no-break spaces, "…" and "²".
    """
    if "  " in text or not text.isprintable():  # This is rare, and the pattern is slow.
        text = _SPACES_AND_CONTROLS.sub(" ", text)
    return unicodedata.normalize("NFC", text).strip()


def visible(text: str) -> str:
    """Return the text without soft hyphens, zero-width spaces and the other format characters."""
    return text if text.isprintable() else str(_INVISIBLE.sub("", text))
