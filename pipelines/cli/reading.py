"""The files that a command names, read as its flags say."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from ... import InputError
from ...data.readers import InputFile, Pair, Skipped, read_pairs
from ...data.source import DOCUMENTS, ROLES, Languages, Source
from ...data.sources import fetch, is_address, locate
from ...data.sources.address import shown
from ...model.tasks import TASKS
from ..console.terminal import Terminal
from ..recipe.paths import pair_up


def sides_of(arguments: Namespace) -> Languages:
    if roles := ROLES.get(TASKS[arguments.task].reads):
        return roles
    if not arguments.source or not arguments.target:
        raise InputError("Give --source and --target, such as en and de, or another --task.")
    return Languages(arguments.source, arguments.target)


def sources_of(names: list[str], arguments: Namespace) -> list[Source]:
    flags = ("encoding", "format", "separator", "sheet", "member", "documents", "label_until")
    options = {key: getattr(arguments, key) for key in (*flags, "keep_codes")}
    if arguments.column and arguments.columns:
        raise InputError("Give --column or --columns, not both.")
    if columns := [arguments.column] if arguments.column else arguments.columns:
        options["columns"] = tuple(int(c) if c.isdecimal() else c for c in columns)
    if arguments.quoted:
        options["quoted"] = arguments.quoted == "true"
    paths = pair_up(names, sides := sides_of(arguments))
    two_sided = arguments.format in ("lines", "sgml", "subtitles") and sides != DOCUMENTS
    if two_sided and len(paths) == len(names) == 2:
        paths = [(names[0], names[1])]
    return [Source(path=path, **options) for path in paths]


def entries(
    sources: list[Source], sides: Languages
) -> Iterator[tuple[str, Iterable[Pair | Skipped]]]:
    """Each part's name and entries, which are to be read before the next is asked for."""
    for part in [part for source in sources for part in locate(source, sides)]:
        with ExitStack() as stack:
            files = [_obtain(location, part.checksum, stack) for location in part.locations]
            yield " + ".join(file.name for file in files), read_pairs(files, part.options, sides)


def _obtain(location: str, checksum: str | None, stack: ExitStack) -> InputFile:
    if not is_address(location):
        return InputFile(Path(location), location)
    copy = Path(stack.enter_context(TemporaryDirectory()), "download")
    with Terminal().progress("download") as advance:
        fetch(location, copy, checksum, lambda done, total: advance(done, total, shown(location)))
    return InputFile(copy, shown(location))
