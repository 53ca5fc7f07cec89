"""Globs that remember what their wildcards matched, so that two sides can be paired by it."""

import fnmatch
import re
from collections.abc import Iterable
from typing import NamedTuple

from ... import InputError

WILDCARD = re.compile(r"(\*\*/|\*\*$|\*+|\?|\[!?\]?[^]/]*\])")
ANY_DEPTH = {"**/": "(?:[^/]+/)*", "**": ".*"}


class File(NamedTuple):
    location: str
    checksum: str | None = None


Matches = dict[tuple[str, ...], File]
"""Files by what each wildcard matched. A plain name has the one key `()`."""


def is_glob(pattern: str) -> bool:
    return WILDCARD.search(pattern) is not None


def fixed_folder(pattern: str) -> str:
    """The folder above the first wildcard, or the one that holds a plain name."""
    return WILDCARD.split(pattern)[0].rpartition("/")[0]


def is_deep(pattern: str) -> bool:
    """Whether a match may lie in a subfolder of the fixed folder."""
    return "**" in pattern or "/" in pattern.removeprefix(fixed_folder(pattern)).lstrip("/")


def match(pattern: str, names: Iterable[str]) -> dict[tuple[str, ...], str]:
    """The names that fit, by what the wildcards matched. A name that is the pattern is itself."""
    names = list(names)
    if pattern in names:
        return {(): pattern}
    pieces = WILDCARD.split(pattern)
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = (f"({_expression(wildcard)})" for wildcard in pieces[1::2])
    expression = re.compile("".join(pieces))
    return {found.groups(): name for name in names if (found := expression.fullmatch(name))}


def _expression(wildcard: str) -> str:
    if wildcard.startswith("["):
        return fnmatch.translate(wildcard)[:-2]  # less the anchor at its end
    return ANY_DEPTH.get(wildcard, "[^/]" if wildcard == "?" else "[^/]*")


def pair(source: Matches, target: Matches, patterns: tuple[str, ...]) -> list[tuple[File, File]]:
    """Each source file with the target file whose wildcards matched the same text."""
    for side, other, pattern in ((source, target, patterns[1]), (target, source, patterns[0])):
        if alone := sorted(side[key].location for key in side.keys() - other.keys()):
            more = f" (and {len(alone) - 1} more)" if len(alone) > 1 else ""
            raise InputError(
                f"{alone[0]}{more} has no partner among {pattern}. The wildcards must match the "
                "same text on both sides. Add the missing file, or narrow the pattern."
            )
    return sorted((source[key], target[key]) for key in source)
