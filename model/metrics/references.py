"""Several references for one set, of which some may have no translation for some lines.

A blank line is a missing reference. Taken as text, it would be the closest in length to any short
output, which lifts BLEU's brevity penalty, and it would shorten the length that TER divides by.
"""

import unicodedata
from collections.abc import Sequence

import regex

References = Sequence[Sequence[str]]  # one list of lines for each reference translation


def by_line(references: References) -> list[list[str]]:
    """Each line's references without the blank ones. A line that has no other keeps one blank."""
    rows = zip(*references, strict=True)
    return [[text for text in row if text.strip()] or [row[0]] for row in rows]


def first_of_each_line(references: References) -> list[str]:
    """A single reference, for what cannot use several."""
    return [row[0] for row in by_line(references)]


def has_gaps(references: References) -> bool:
    """Whether some line lacks one of several references."""
    return any(len(row) < len(references) for row in by_line(references))


def composed_alike(texts: list[str]) -> list[str]:
    """One line's texts, composed (NFC) if a letter comes in two encodings, which would not match.

    Any other line stays as it is, so that its counts are those of the `sacrebleu` command.
    """
    composed = [unicodedata.normalize("NFC", text) for text in texts]
    if composed == texts:
        return texts
    letters = set(regex.findall(r"\X", " ".join(texts)))
    distinct = {unicodedata.normalize("NFC", letter) for letter in letters}
    return composed if len(distinct) < len(letters) else texts


def as_streams(rows: Sequence[Sequence[str]]) -> list[list[str | None]]:
    """Each line's references in sacreBLEU's layout, where None marks a missing one."""
    most = max(map(len, rows), default=1)
    return [[row[n] if n < len(row) else None for row in rows] for n in range(most)]
