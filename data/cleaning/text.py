"""The forms of a sentence that cleaning works with: its normal form, its length and its hash."""

import re
import unicodedata
from hashlib import blake2b

_SPACES_AND_CONTROLS = re.compile("[\x00-\x20\x7f-\x9f\u2028\u2029\ufeff]+")
_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]")


def normalize(text: str) -> str:
    """Return the text in NFC, with one plain space for each run of spaces and control characters.

    NFKC is not used, as it would rewrite full-width punctuation, no-break spaces, "…" and "²".
    """
    if "  " in text or not text.isprintable():  # This is rare, and the pattern is slow.
        text = _SPACES_AND_CONTROLS.sub(" ", text)
    return unicodedata.normalize("NFC", text).strip()


def length(text: str) -> float:
    """Return a text's length in characters, where a Chinese, Japanese or Korean one counts as 2.5.

    Such lengths compare across scripts. Counts of words would not: many scripts have no spaces.
    """
    return len(text) if text.isascii() else len(text) + 1.5 * len(_CJK.findall(text))


def digest(text: str) -> int:
    """Return a 64-bit hash of the exact text, which is the same in every process."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def fingerprint(text: str) -> int:
    """Return a 64-bit hash of the text that ignores case, spacing and character width."""
    return digest("".join(unicodedata.normalize("NFKC", text).casefold().split()))
