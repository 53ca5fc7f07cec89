"""The forms of a sentence that cleaning works with: its length and its hashes."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import blake2b
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

NO_KEY = 0  # stands for a side that cannot leak, such as a label
_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]")
_WORD_SIGNS = "%‰&§#@"  # Unicode calls them punctuation, but they are read as words.
_OTHER_PUNCTUATION = "`\u02bc\u2212"  # These are typed for an apostrophe or a dash.
_CHARACTERS_AT_ONCE = 250_000
_SEPARATOR = "\0"
_WORD, _DIGIT, _PUNCTUATION, _SPACE = range(4)


def length(text: str) -> float:
    """Return a text's length in characters, where a Chinese, Japanese or Korean one counts as 2.5.

    Such lengths compare across scripts. Counts of words would not: many scripts have no spaces.
    """
    return len(text) if text.isascii() else len(text) + 1.5 * len(_CJK.findall(text))


def lengths(texts: pa.ChunkedArray) -> NDArray[np.float64]:
    """Return the `length` of each text of a column."""
    result: NDArray[np.float64] = pc.utf8_length(texts).to_numpy().astype(np.float64)
    has_cjk = matches(texts, _CJK.pattern)
    result[has_cjk] = [length(text) for text in texts.filter(has_cjk).to_pylist()]
    return result


def matches(texts: pa.ChunkedArray, pattern: str) -> Mask:
    """Return a mask of the texts of a column in which an RE2 pattern is found."""
    return np.asarray(pc.match_substring_regex(texts, pattern).to_numpy(), dtype=bool)


def digests(texts: Iterable[str]) -> Hashes:
    """Return a 64-bit hash of each exact text, which is the same in every process."""
    joined = b"".join([blake2b(text.encode(), digest_size=8).digest() for text in texts])
    return np.frombuffer(joined, dtype=">u8").astype(np.uint64)


def fingerprint(text: str) -> int:
    """Return a 64-bit hash of the text that ignores case, spacing and character width."""
    return int(fingerprints([text])[0])


def fingerprints(texts: Iterable[str]) -> Hashes:
    """Return the `fingerprint` of each text."""
    return digests(map(without_case_and_spacing, texts))


def without_case_and_spacing(text: str) -> str:
    """Return the text in NFKC and case-folded, with no white space."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def leak_keys(texts: Sequence[str]) -> Hashes:
    """Return a 64-bit hash of each text that ignores case, spacing, width and punctuation.

    Models store these hashes of their training text, so the same text must always give the same.
    """
    keys = np.empty(len(texts), dtype=np.uint64)
    batch_of_text = np.cumsum([len(text) + 1 for text in texts]) // _CHARACTERS_AT_ONCE
    starts = np.flatnonzero(np.diff(batch_of_text, prepend=-1))
    for start, end in pairwise([*starts, len(texts)]):
        batch = texts[start:end]
        wordings = zip(_without_punctuation(batch), batch, strict=True)
        keys[start:end] = digests(
            wording or without_case_and_spacing(text) for wording, text in wordings
        )
    return keys


def _without_punctuation(texts: Sequence[str]) -> list[str]:
    """Return each text in NFKC and case-folded, with no spaces and no punctuation.

    A mark between two digits becomes a full stop, since 1.5 is not 15.
    """
    # NFKC would turn an acute accent, typed for an apostrophe, into a combining one.
    plain = [text.replace(_SEPARATOR, "").replace("\u00b4", "'") for text in texts]
    folded = _SEPARATOR.join([unicodedata.normalize("NFKC", text).casefold() for text in plain])
    codes = np.frombuffer(folded.encode("utf-32-le"), dtype="<u4").copy()
    kinds = _kinds_of(codes)
    is_digit = kinds == _DIGIT
    in_number = np.flatnonzero(is_digit[:-2] & (kinds[1:-1] == _PUNCTUATION) & is_digit[2:]) + 1
    codes[in_number] = ord(".")
    is_kept = is_digit | (kinds == _WORD)
    is_kept[in_number] = True
    kept: bytes = codes[is_kept].tobytes()
    return kept.decode("utf-32-le").split(_SEPARATOR)


def _kinds_of(codes: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """Return the kind of each code point, looking up each distinct one only once."""
    table = np.zeros(sys.maxunicode + 1, dtype=np.uint8)
    present = np.flatnonzero(np.bincount(codes))
    table[present] = [_kind_of(chr(code)) for code in present]
    return table.take(codes)


@cache
def _kind_of(character: str) -> int:
    """Return whether a character is part of a word, a digit, punctuation, or blank."""
    category = unicodedata.category(character)
    if character == _SEPARATOR or character in _WORD_SIGNS:
        return _WORD
    if category.startswith("P") or character in _OTHER_PUNCTUATION:
        return _PUNCTUATION
    if category.startswith("Z") or category in ("Cc", "Cf"):
        return _SPACE
    return _DIGIT if category == "Nd" else _WORD
