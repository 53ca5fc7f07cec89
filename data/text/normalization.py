"""The one normal form of a text, in which it is cleaned, compared and given to a model."""

import re
import unicodedata

_SPACES_AND_CONTROLS = re.compile("[\x00-\x20\x7f-\x9f\u2028\u2029\ufeff]+")


def tidy(text: str) -> str:
    """Return the text in NFC, with one plain space for each run of spaces and control characters.

    NFKC is not used, as it would rewrite full-width punctuation, no-break spaces, "…" and "²".
    """
    if "  " in text or not text.isprintable():  # This is rare, and the pattern is slow.
        text = _SPACES_AND_CONTROLS.sub(" ", text)
    return unicodedata.normalize("NFC", text).strip()
