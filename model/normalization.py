"""The one form in which texts, and language codes, are compared."""

import re
import unicodedata

_GAPS = re.compile("[\x00-\x20\x7f-\x9f\u2028\u2029\ufeff]+")


def tidy(text: str) -> str:
    """Text in the form that the cleaning stage gives it, and so on one line."""
    return _GAPS.sub(" ", unicodedata.normalize("NFC", text)).strip()


def base_code(language: str | None) -> str:
    """`pt` for `pt-BR`, and for `por`."""
    code = re.split("[-_]", (language or "").lower())[0]
    if len(code) == 3:
        from babel.core import get_global

        return str(get_global("language_aliases").get(code, code)).partition("_")[0]
    return code
