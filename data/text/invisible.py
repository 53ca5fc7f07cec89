"""Removing the format characters that show nothing and belong to no spelling."""

import regex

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


def visible(text: str) -> str:
    """Return the text without soft hyphens, zero-width spaces and the other format characters."""
    return text if text.isprintable() else str(_INVISIBLE.sub("", text))
