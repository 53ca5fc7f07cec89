"""The one form in which texts are compared."""

import re
import unicodedata

_GAPS = re.compile("[\x00-\x20\x7f-\x9f\u2028\u2029\ufeff]+")


def tidy(text: str) -> str:
    """Text in the form that the cleaning stage gives it, and so on one line."""
    return _GAPS.sub(" ", unicodedata.normalize("NFC", text)).strip()
