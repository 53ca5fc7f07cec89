"""Choose what to read inside an archive."""

import re
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import PurePosixPath

from ... import InputError
from ..source import Languages
from .languages import side_of
from .unpack import Document

MAX_MEMBERS = 100_000

_README_OR_LICENCE = re.compile(
    r"_?(readme|licen[cs]e|copying|notice|about|citation)\b", re.IGNORECASE
)
_ONE_SIDE_SUFFIXES = (".txt", ".sgm", ".sgml", ".srt", ".vtt")


def choose_members(
    archive: Document, member: str | tuple[str, str] | None, languages: Languages
) -> list[tuple[Document, ...]]:
    """Groups to read in turn: each is one member with both sides, or a source and a target."""
    if member is None:
        return [_obvious_members(archive, languages)]
    if isinstance(member, str) and "{lang}" not in member:
        return [(found,) for found in _matching(archive, member)]
    patterns = (member, member) if isinstance(member, str) else member
    sources, targets = (
        _matching(archive, pattern.replace("{lang}", language))
        for pattern, language in zip(patterns, languages, strict=True)
    )
    if len(sources) == len(targets) == 1:
        return [(sources[0], targets[0])]
    stems = [[_stem(found, languages) for found in side] for side in (sources, targets)]
    if stems[0] != stems[1] or len(set(stems[0])) != len(sources):
        raise _unclear(archive, "the members of the two sides do not pair up", sources + targets)
    return list(zip(sources, targets, strict=True))


def only_member(archive: Document, pattern: str | None = None) -> Document:
    found = _matching(archive, pattern) if pattern else _contents(archive)
    if len(found) != 1:
        raise _unclear(archive, "cannot tell which member to read", found)
    return found[0]


def named_side(document: Document, languages: Languages) -> int | None:
    """The side that a name such as train.en, de.txt or train_de.txt states."""
    name = document.filename
    if document.suffix in _ONE_SIDE_SUFFIXES:
        ending = name.stem.rpartition(".")[2]
        options = ending, ending.rpartition("_")[2]
    else:
        options = name.suffix[1:], name.name
    # A direction, as in corpus.en-de.txt, is not a regional tag. OPUS's ending .zh_cn is one.
    direction = "[-_][a-z]{2,}" if document.suffix in _ONE_SIDE_SUFFIXES else "-[a-z]{2,}"
    tags = [tag for tag in options if tag in languages or not re.search(direction, tag)]
    return next((side for tag in tags if (side := side_of(tag, languages)) is not None), None)


def _obvious_members(archive: Document, languages: Languages) -> tuple[Document, ...]:
    contents = _contents(archive)
    if len(contents) == 1:
        return (contents[0],)
    sources, targets = ([d for d in contents if named_side(d, languages) == s] for s in (0, 1))
    if len(sources) == len(targets) == 1:
        return sources[0], targets[0]
    raise _unclear(archive, "cannot tell which members to read", contents)


def _matching(archive: Document, pattern: str) -> list[Document]:
    """A pattern matches a member's whole path, or its end from any folder on."""
    everything = _listing(archive, until=pattern)
    if everything and everything[-1].member == pattern:
        return everything[-1:]
    found = [
        document
        for document in everything
        if fnmatchcase(f"/{document.member}", f"*/{pattern.removeprefix('./')}")
    ]
    if not found:
        raise _unclear(archive, f"no member matches {pattern!r}", everything)
    return sorted(found, key=lambda document: document.name)


def _contents(archive: Document) -> list[Document]:
    return [
        found for found in _listing(archive) if not _README_OR_LICENCE.match(found.filename.name)
    ]


def _listing(archive: Document, until: str | None = None) -> list[Document]:
    found = []
    for count, name in enumerate(archive.members(), 1):
        if count > MAX_MEMBERS:
            raise InputError(
                f"{archive.name}: it has more than {MAX_MEMBERS:,} members, the limit."
            )
        if not PurePosixPath(name).name.startswith("."):  # such as macOS's ._train.en
            found.append(archive.inside(name))
        if name == until:
            break
    return found


def _stem(document: Document, languages: Languages) -> tuple[str, ...]:
    words = re.split(r"[./_-]", str(document.filename))
    return tuple(w for w in words if w not in ("src", "ref") and side_of(w, languages) is None)


def _unclear(archive: Document, cause: str, members: list[Document]) -> InputError:
    names = ", ".join(str(document.member) for document in islice(members, 20))
    return InputError(
        f"{archive.name}: {cause}. It holds {names or 'no files'}"
        f"{', ...' if len(members) > 20 else ''}. Set the source's `member`."
    )
