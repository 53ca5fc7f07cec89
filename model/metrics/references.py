"""Several references for one set, of which some may have no translation for some lines.

A blank line is a missing reference. Taken as text, it would be the closest in length to any short
output, which lifts BLEU's brevity penalty, and it would shorten the length that TER divides by.
"""

import unicodedata
from collections.abc import Sequence

import regex

References = Sequence[Sequence[str]]  # one list of lines for each reference translation


def by_line(references: References) -> list[list[str]]:
    """Return each line's references that are not blank. A line that has none keeps one blank."""
    rows = zip(*references, strict=True)
    return [[text for text in row if text.strip()] or [row[0]] for row in rows]


def first_of_each_line(references: References) -> list[str]:
    """Return each line's first reference that is not blank, for what cannot use several."""
    return [row[0] for row in by_line(references)]


def has_gaps(references: References) -> bool:
    """Return whether some line lacks one of several references."""
    return any(len(row) < len(references) for row in by_line(references))


def composed_alike(texts: list[str]) -> list[str]:
    """Return a line's texts composed (NFC) if a letter comes in two forms, which would not match.

    Any other line stays as it is, so that its counts are those of the `sacrebleu` command.
    """
    composed = [unicodedata.normalize("NFC", text) for text in texts]
    if composed == texts:
        return texts
    letters = set(regex.findall(r"\X", " ".join(texts)))
    distinct = {unicodedata.normalize("NFC", letter) for letter in letters}
    return composed if len(distinct) < len(letters) else texts


def as_streams(rows: Sequence[Sequence[str]]) -> list[list[str | None]]:
    """Turn each line's references into sacreBLEU's streams, where None marks a missing one."""
    most = max(map(len, rows), default=1)
    return [[row[index] if index < len(row) else None for row in rows] for index in range(most)]
