"""Choose what to read inside an archive."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ... import InputError
from ..source import Languages
from .languages import side_of
from .unpack import Document

MAX_MEMBERS = 100_000
_MAX_NAMES_SHOWN = 20

_README_OR_LICENCE = re.compile(
    r"_?(readme|licen[cs]e|copying|notice|about|citation)\b", re.IGNORECASE
)
_ONE_SIDE_SUFFIXES = (".txt", ".sgm", ".sgml", ".srt", ".vtt")


def choose_members(
    archive: Document, member: str | tuple[str, str] | None, languages: Languages
) -> list[tuple[Document, ...]]:
    """Return the members of an archive that a source's `member` names, in groups to read in turn.

    A group is one member that holds both sides, or a source member and a target member.
    """
    if member is None:
        return [_obvious_members(archive, languages)]
    if isinstance(member, str) and "{lang}" not in member:
        return [(document,) for document in _matching_members(archive, member)]
    source_pattern, target_pattern = (member, member) if isinstance(member, str) else member
    sources = _matching_members(archive, source_pattern.replace("{lang}", languages.source))
    targets = _matching_members(archive, target_pattern.replace("{lang}", languages.target))
    if len(sources) == len(targets) == 1:
        return [(sources[0], targets[0])]
    source_stems = [_name_without_side(document, languages) for document in sources]
    target_stems = [_name_without_side(document, languages) for document in targets]
    if source_stems != target_stems or len(set(source_stems)) != len(sources):
        cause = "the members of the two sides do not pair up"
        raise _member_error(archive, cause, sources + targets)
    return list(zip(sources, targets, strict=True))


def only_member(archive: Document, pattern: str | None = None) -> Document:
    """Return an archive's one data file, or its one match of a pattern. Refuse none or several."""
    members = _matching_members(archive, pattern) if pattern else _data_members(archive)
    if len(members) != 1:
        raise _member_error(archive, "cannot tell which member to read", members)
    return members[0]


def named_side(document: Document, languages: Languages) -> int | None:
    """Return the side that a name such as train.en or train_de.txt states: 0, 1 or None."""
    name = document.filename
    # A direction, as in corpus.en-de.txt, is not a regional tag. OPUS's ending .zh_cn is one.
    if document.suffix in _ONE_SIDE_SUFFIXES:
        ending = name.stem.rpartition(".")[2]
        candidates = [ending, ending.rpartition("_")[2]]
        direction = "[-_][a-z]{2,}"
    else:
        candidates = [name.suffix[1:], name.name]
        direction = "-[a-z]{2,}"
    for tag in candidates:
        if tag not in languages and re.search(direction, tag):
            continue
        if (side := side_of(tag, languages)) is not None:
            return side
    return None


def _obvious_members(archive: Document, languages: Languages) -> tuple[Document, ...]:
    """Return an archive's only data file, or the only two that are named for the two languages."""
    members = _data_members(archive)
    if len(members) == 1:
        return (members[0],)
    sources = [member for member in members if named_side(member, languages) == 0]
    targets = [member for member in members if named_side(member, languages) == 1]
    if len(sources) == len(targets) == 1:
        return sources[0], targets[0]
    raise _member_error(archive, "cannot tell which members to read", members)


def _matching_members(archive: Document, pattern: str) -> list[Document]:
    """Return the members that a name or a glob matches, sorted. Refuse it if there are none.

    A pattern matches a member's whole path, or its end from any folder on.
    """
    members = _list_members(archive, until=pattern)
    if members and members[-1].member == pattern:
        return members[-1:]
    in_any_folder = f"*/{pattern.removeprefix('./')}"
    matches = [
        document for document in members if fnmatchcase(f"/{document.member}", in_any_folder)
    ]
    if not matches:
        raise _member_error(archive, f"no member matches {pattern!r}", members)
    return sorted(matches, key=lambda document: document.name)


def _data_members(archive: Document) -> list[Document]:
    """Return an archive's members, without its README, its licence and the like."""
    members = _list_members(archive)
    return [member for member in members if not _README_OR_LICENCE.match(member.filename.name)]


def _list_members(archive: Document, until: str | None = None) -> list[Document]:
    """Return an archive's files that are not hidden, stopping after the one named `until`."""
    members = []
    for count, name in enumerate(archive.members(), 1):
        if count > MAX_MEMBERS:
            raise InputError(
                f"{archive.name}: it has more than {MAX_MEMBERS:,} members, the limit."
            )
        if not PurePosixPath(name).name.startswith("."):  # such as macOS's ._train.en
            members.append(archive.inside(name))
        if name == until:
            break
    return members


def _name_without_side(document: Document, languages: Languages) -> tuple[str, ...]:
    """Return the words of a file's path that both sides share: all but a language, src and ref."""
    words = re.split(r"[./_-]", str(document.filename))
    return tuple(
        word for word in words if word not in ("src", "ref") and side_of(word, languages) is None
    )


def _member_error(archive: Document, cause: str, members: list[Document]) -> InputError:
    """Return an error that gives a cause, lists these members, and asks for `member` to be set."""
    names = [str(document.member) for document in members[:_MAX_NAMES_SHOWN]]
    if len(members) > _MAX_NAMES_SHOWN:
        names.append("...")
    listed = ", ".join(names) or "no files"
    return InputError(f"{archive.name}: {cause}. It holds {listed}. Set the source's `member`.")
