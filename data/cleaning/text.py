"""The forms of a sentence that cleaning works with: its length and its hash."""

import re
import unicodedata
from hashlib import blake2b

_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]")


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
