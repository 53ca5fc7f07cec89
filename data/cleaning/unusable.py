"""Sides that are no translation: fillers for a missing one, and text that has lost letters."""

import regex

# Every side that `unusable_as` objects to matches this RE2 pattern, and few others do.
SUSPECT = r"^[^\pL\pN]+$|^\s*(<|#|Err:)|\x{FFFD}"

_LETTER = regex.compile(r"\pL")
_LOST = "\ufffd"  # A decoder writes this for bytes that it cannot read.
_LOST_IN_A_WORD = regex.compile(rf"\pL{_LOST}|{_LOST}\pL")
_PUNCTUATION = regex.compile(r"(?![%‰&§=]$)[\pP\s=~|^`]+")  # A lone % or & is a word.
_MARKER = regex.compile(r"<[\pL_ -]+>")
_BRACKET = regex.compile(r"[<\p{Ps}]")
# Spreadsheets translate their error values: #VALUE! is #WERT! and #¡VALOR!.
_ERROR_VALUE = regex.compile(
    r"#[¡¿]?\p{Lu}[\p{Lu}_/0. ]*[!?]|#\p{Lu}[/.]\p{Lu}\.?|#NV|#GETTING_DATA|Err:\d{3}"
)


def unusable_as(source: str, target: str) -> str | None:
    """Return "filler" or "garbled" if a side of a translation pair is that, and otherwise None."""
    source = source.strip()
    target = target.strip()
    if _is_filler(source, target) or _is_filler(target, source):
        return "filler"
    if _has_lost_letters(source, target) or _has_lost_letters(target, source):
        return "garbled"
    return None


def _is_filler(side: str, other: str) -> bool:
    """Return whether a side stands in for a missing translation of the words on the other side.

    A marker or an error value beside its like is a translation, as `<none>` is of `(keine)`.
    """
    if _MARKER.fullmatch(side):
        stands_alone = not _BRACKET.match(other)
    elif _ERROR_VALUE.fullmatch(side):
        stands_alone = not _ERROR_VALUE.fullmatch(other)
    else:
        stands_alone = bool(_PUNCTUATION.fullmatch(side))
    return stands_alone and bool(_LETTER.search(other))


def _has_lost_letters(side: str, other: str) -> bool:
    """Return whether a side has a replacement character, unless both sides speak of that."""
    return _LOST in side and (_LOST not in other or bool(_LOST_IN_A_WORD.search(side)))
