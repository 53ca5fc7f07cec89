"""The user's files, and reading them into Parquet shards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from ... import InputError
from ...data.cleaning.mending import Mended, mended
from ...data.cleaning.swapped import SideCheck
from ...data.readers import InputFile, Pair, Skipped, read_one_side, read_pairs
from ...data.readers.languages import OtherLanguages
from ...data.readers.records import Untranslated
from ...data.shards import (
    SHARD_CHARACTERS,
    SHARD_ROWS,
    Tally,
    cut_into_shards,
    from_parquet,
    to_parquet,
)
from ...data.source import Languages
from ...data.warnings import CHECKED, warning_about
from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...infra.storage.folder import Folder
from ..records.resolved_inputs import Input

CONTENT = "content"
SKIPPED_FOLDER = "skipped/"


@dataclass(frozen=True)
class File:
    """One input file of the user's, with its checksum and any copy of it in the store."""

    name: str  # the path or the address, fit to be shown
    sha256: str
    copy: Artifact | None = None  # a local file is read where it is, if the workers run here

    @contextmanager
    def opened(self) -> Iterator[InputFile]:
        """Yield the file on the local disk, for a reader: the store's copy, or else the original.

        Raises InputError afterwards if the original no longer has its checksum.
        """
        if self.copy:
            with self.copy.on_disk(CONTENT) as path:
                yield InputFile(path, self.name)
        else:
            yield InputFile(Path(self.name), self.name)
            check_unchanged(self, sha256_of(self.name))


@dataclass(frozen=True)
class Download:
    """One input of a recipe, with the file or the two files that were fetched for it."""

    input: Input
    files: list[File]

    @property
    def name(self) -> str:
        """The name to show for this input: its files, and the archive member if there is one."""
        member = self.input.options.member
        names = " + ".join(file.name for file in self.files)
        return f"{names} ({member})" if isinstance(member, str) else names


def sha256_of(location: str) -> str:
    """Return the SHA-256 of a local file, or raise InputError if it is missing or unreadable."""
    try:
        return Folder.at(Path(location).parent).measure(Path(location).name).sha256
    except (FileNotFoundError, PermissionError) as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else "permission denied"
        raise InputError(f"{location}: {cause}.") from None


def check_unchanged(file: File, sha256: str) -> None:
    """Raise InputError if `sha256` is not the checksum that the file had when the run began."""
    if sha256 != file.sha256:
        raise InputError(
            f"{file.name} has changed since this run began. `attnflow run` starts a run on what it "
            "holds now."
        )


class _SkippedLines:
    """The lines that reading skips. They are counted, and written to files of a bounded size."""

    def __init__(self, writer: ArtifactWriter) -> None:
        self.writer = writer
        self.tally = Tally()
        self.unwritten: list[Skipped] = []
        self.files = 0

    def add(self, item: Skipped) -> None:
        """Count one skipped line, and keep its number and its reason."""
        sides = item.sides if isinstance(item, Untranslated) else ("", "")
        self.tally.add(0, item.reason, Pair(*sides, item.line))
        self.unwritten.append(item)
        if len(self.unwritten) == SHARD_ROWS:
            self.flush()

    def flush(self) -> None:
        """Write the lines that no file has yet, if there are any."""
        if self.unwritten:
            rows = pa.Table.from_pylist([item._asdict() for item in self.unwritten])
            self.writer.write(f"{SKIPPED_FOLDER}{self.files:05}.parquet", to_parquet(rows))
            self.unwritten = []
            self.files += 1


@dataclass
class _WatchedPairs:
    """What is noted of a source's pairs as they pass: the first few, and how many were mended."""

    first_pairs: list[Pair] = field(default_factory=list)
    mended: int = 0

    def watch(self, items: Iterator[Pair | Skipped]) -> Iterator[Pair | Skipped]:
        """Yield the entries as they are, and take note of the pairs among them."""
        characters = 0
        for item in items:
            if isinstance(item, Mended):
                self.mended += 1
            has_room = len(self.first_pairs) < CHECKED and characters < SHARD_CHARACTERS
            if has_room and isinstance(item, Pair):
                self.first_pairs.append(item)
                characters += len(item.source) + len(item.target)
            yield item


def write_shards_if_any(download: Download, languages: Languages, writer: ArtifactWriter) -> None:
    """Write a download's pairs as shards, or only an empty report if it has other languages.

    This serves a recipe with several pairs of languages, which a file need not all have.
    """
    try:
        write_shards(download, languages, writer)
    except OtherLanguages as error:
        writer.write_json("report.json", {"pairs": 0, "skipped": [], "refusal": str(error)})


def write_shards(download: Download, languages: Languages, writer: ArtifactWriter) -> None:
    """Read a download's pairs into Parquet shards, and write a report of what was skipped."""
    options = download.input.options
    rows_by_shard: dict[str, int] = {}
    skipped = _SkippedLines(writer)
    watched = _WatchedPairs()
    side_check = SideCheck(languages)
    with ExitStack() as stack:
        files = [stack.enter_context(file.opened()) for file in download.files]
        if download.input.synthesis:
            items = mended(read_one_side(files[0], options), languages)
        else:
            items = side_check.put_right(mended(read_pairs(files, options, languages), languages))
        items = watched.watch(items)
        for number, shard in enumerate(cut_into_shards(items, skipped.add)):
            name = f"pairs/{number:05}.parquet"
            writer.write(name, to_parquet(shard))
            rows_by_shard[name] = len(shard)
    skipped.flush()
    warnings = [side_check.warning(), warning_about(watched.first_pairs, languages)]
    report: dict[str, object] = {
        "pairs": sum(rows_by_shard.values()),
        "skipped": skipped.tally.rows(),
        "mended": watched.mended,
        "warning": " And ".join(filter(None, warnings)) or None,
    }
    if download.input.synthesis:
        report["rows"] = rows_by_shard
    writer.write_json("report.json", report)


def read_shard(artifact: Artifact, name: str, rows: slice = slice(None)) -> pa.Table:
    """Read a Parquet shard of an artifact as a table, or only a slice of its rows."""
    return from_parquet(artifact.read(name))[rows]
