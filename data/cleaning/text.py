"""The forms of a sentence that cleaning works with: its normal form, its length and its hash."""

import re
import unicodedata
from hashlib import blake2b

_SPACES_AND_CONTROLS = re.compile("[\x00-\x20\x7f-\x9f\u2028\u2029\ufeff]+")
_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]")


def normalize(text: str) -> str:
    """Composed letters, and one plain space for each run of spaces and control characters.

    Not NFKC, which would rewrite full-width punctuation, no-break spaces, "…" and "²".
    """
    if "  " in text or not text.isprintable():  # rare, and the pattern is slow
        text = _SPACES_AND_CONTROLS.sub(" ", text)
    return unicodedata.normalize("NFC", text).strip()


def length(text: str) -> float:
    """A length that compares across scripts. Words would not: many scripts have no spaces."""
    return len(text) if text.isascii() else len(text) + 1.5 * len(_CJK.findall(text))


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def fingerprint(text: str) -> int:
    """The same number for sentences that differ only in case, spacing or character width."""
    return digest("".join(unicodedata.normalize("NFKC", text).casefold().split()))
