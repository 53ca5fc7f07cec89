"""Globs that remember what their wildcards matched, so that two sides can be paired by it."""

import fnmatch
import re
from collections.abc import Iterable
from typing import NamedTuple

from ... import InputError

WILDCARD = re.compile(r"(\*\*/|\*\*$|\*+|\?|\[!?\]?[^]/]*\])")
ANY_DEPTH = {"**/": "(?:[^/]+/)*", "**": ".*"}


class File(NamedTuple):
    """A file's path or address, with its checksum if a listing gave one."""

    location: str
    checksum: str | None = None


Matches = dict[tuple[str, ...], File]
"""Files by what each wildcard matched. A plain name has the one key `()`."""


def is_glob(pattern: str) -> bool:
    """Return whether a pattern holds a wildcard: *, ? or a set such as [a-c]."""
    return WILDCARD.search(pattern) is not None


def fixed_folder(pattern: str) -> str:
    """Return the folder above a pattern's first wildcard, or the one that holds a plain name."""
    return WILDCARD.split(pattern)[0].rpartition("/")[0]


def is_deep(pattern: str) -> bool:
    """Return whether a pattern may match files in subfolders of its fixed folder."""
    return "**" in pattern or "/" in pattern.removeprefix(fixed_folder(pattern)).lstrip("/")


def match(pattern: str, names: Iterable[str]) -> dict[tuple[str, ...], str]:
    """Return the names that fit a glob, each under the texts that its wildcards matched.

    If the pattern is itself among the names, it is taken literally.
    """
    names = list(names)
    if pattern in names:
        return {(): pattern}
    pieces = WILDCARD.split(pattern)  # Literal text and wildcards take turns.
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = (f"({_wildcard_regex(wildcard)})" for wildcard in pieces[1::2])
    expression = re.compile("".join(pieces))
    matches = {}
    for name in names:
        if matched := expression.fullmatch(name):
            matches[matched.groups()] = name
    return matches


def _wildcard_regex(wildcard: str) -> str:
    """Return the regular expression for one wildcard of a glob."""
    if wildcard.startswith("["):
        return fnmatch.translate(wildcard)[:-2]  # less the anchor at its end
    if wildcard == "?":
        return "[^/]"
    return ANY_DEPTH.get(wildcard, "[^/]*")


def pair_files(
    sources: Matches, targets: Matches, source_pattern: str, target_pattern: str
) -> list[tuple[File, File]]:
    """Return each source file with the target file whose wildcards matched the same text."""
    _check_partners(sources, targets, target_pattern)
    _check_partners(targets, sources, source_pattern)
    return sorted((sources[key], targets[key]) for key in sources)


def _check_partners(files: Matches, other_side: Matches, other_pattern: str) -> None:
    """Raise InputError if one of the files has no partner on the other side."""
    unpaired = sorted(files[key].location for key in files.keys() - other_side.keys())
    if unpaired:
        more = f" (and {len(unpaired) - 1} more)" if len(unpaired) > 1 else ""
        raise InputError(
            f"{unpaired[0]}{more} has no partner among {other_pattern}. The wildcards must match "
            "the same text on both sides. Add the missing file, or narrow the pattern."
        )
