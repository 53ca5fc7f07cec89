"""Reading the data files that a command names, as its flags say."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ... import InputError
from ...data.cleaning.mending import mended
from ...data.cleaning.swapped import SideCheck
from ...data.readers import InputFile, Pair, Skipped, read_pairs
from ...data.source import DOCUMENTS, Languages, Source
from ...data.sources import fetch, is_address, locate
from ...data.sources.address import shown
from ...model.tasks import TASKS
from ..console.terminal import Terminal
from ..recipe.paths import pair_up


def sides_of(arguments: Namespace) -> Languages:
    """Return the languages of `--source` and `--target`, or the task's names for its two sides."""
    if roles := TASKS[arguments.task].roles:
        return roles
    if not arguments.source or not arguments.target:
        raise InputError("Give --source and --target, such as en and de, or another --task.")
    return Languages(arguments.source, arguments.target)


def sources_of(names: list[str], arguments: Namespace) -> list[Source]:
    """Return the named files as sources with the flags' options, pairing parallel files."""
    flags = ("encoding", "format", "separator", "sheet", "member", "documents", "label_until")
    options = {key: getattr(arguments, key) for key in (*flags, "keep_codes")}
    if arguments.column and arguments.columns:
        raise InputError("Give --column or --columns, not both.")
    columns = [arguments.column] if arguments.column else arguments.columns
    if columns:
        options["columns"] = tuple(int(name) if name.isdecimal() else name for name in columns)
    if arguments.quoted:
        options["quoted"] = arguments.quoted == "true"
    sides = sides_of(arguments)
    paths = pair_up(names, sides)
    is_one_file_a_side = arguments.format in ("lines", "sgml", "subtitles") and sides != DOCUMENTS
    if is_one_file_a_side and len(paths) == len(names) == 2:
        paths = [(names[0], names[1])]
    return [Source(path=path, **options) for path in paths]


def entries(
    sources: list[Source], sides: Languages, limit: int | None = None
) -> Iterator[tuple[str, Iterable[Pair | Skipped]]]:
    """Yield the name of each file or pair of files in the sources, with its pairs and skipped
    lines: all of them, or the first `limit`.

    Read each one's entries before asking for the next, since a download is deleted then.
    """
    parts = [part for source in sources for part in locate(source, sides)]
    for part in parts:
        with ExitStack() as stack:
            files = [_local_file(location, part.checksum, stack) for location in part.locations]
            name = " + ".join(file.name for file in files)
            side_check = SideCheck(sides)
            read = islice(read_pairs(files, part.options, sides), limit)
            yield name, side_check.put_right(mended(read, sides))
            if warning := side_check.warning():
                Terminal().warn(f"{name}: {warning}")


def _local_file(location: str, checksum: str | None, stack: ExitStack) -> InputFile:
    """Return a local file for a path or a URL. A download lasts until `stack` closes."""
    if not is_address(location):
        return InputFile(Path(location), location)
    copy = Path(stack.enter_context(TemporaryDirectory()), "download")
    with Terminal().progress("download") as advance:
        fetch(location, copy, checksum, lambda done, total: advance(done, total, shown(location)))
    return InputFile(copy, shown(location))
