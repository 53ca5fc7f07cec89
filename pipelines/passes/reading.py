"""The user's files, and reading them into Parquet shards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ... import InputError
from ...data.readers import InputFile, Pair, read_one_side, read_pairs
from ...data.readers.languages import OtherLanguages
from ...data.shards import Tally, cut_into_shards, from_parquet, to_parquet
from ...data.source import Languages
from ...data.warnings import CHECKED, warning_about
from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...infra.storage.folder import Folder
from ..records.pins import Input

CONTENT = "content"


@dataclass(frozen=True)
class File:
    name: str  # the path or the address, fit to be shown
    sha256: str
    copy: Artifact | None = None  # a local file is read where it is, if the workers run here

    @contextmanager
    def opened(self) -> Iterator[InputFile]:
        if self.copy:
            with self.copy.on_disk(CONTENT) as path:
                yield InputFile(path, self.name)
        else:
            yield InputFile(Path(self.name), self.name)
            check_unchanged(self, sha256_of(self.name))


@dataclass(frozen=True)
class Download:
    input: Input
    files: list[File]

    @property
    def name(self) -> str:
        member = self.input.options.member
        names = " + ".join(file.name for file in self.files)
        return f"{names} ({member})" if isinstance(member, str) else names


def sha256_of(location: str) -> str:
    try:
        return Folder.at(Path(location).parent).measure(Path(location).name).sha256
    except (FileNotFoundError, PermissionError) as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else "permission denied"
        raise InputError(f"{location}: {cause}.") from None


def check_unchanged(file: File, sha256: str) -> None:
    if sha256 != file.sha256:
        raise InputError(
            f"{file.name} has changed since this run began. `attnflow run` starts a run on what it "
            "holds now."
        )


def write_shards_if_any(download: Download, languages: Languages, writer: ArtifactWriter) -> None:
    """For one of several pairs of languages, which a file need not all have."""
    try:
        write_shards(download, languages, writer)
    except OtherLanguages as error:
        writer.write_json("report.json", {"pairs": 0, "skipped": [], "refusal": str(error)})


def write_shards(download: Download, languages: Languages, writer: ArtifactWriter) -> None:
    options, rows, skipped = download.input.options, dict[str, int](), Tally()
    warning = None
    with ExitStack() as stack:
        files = [stack.enter_context(file.opened()) for file in download.files]
        if download.input.synthesis:
            items = read_one_side(files[0], options)
        else:
            items = read_pairs(files, options, languages)
        for number, shard in enumerate(cut_into_shards(items, skipped)):
            writer.write(name := f"pairs/{number:05}.parquet", to_parquet(shard))
            rows[name] = len(shard)
            if number == 0:
                first = [Pair(**row) for row in shard[:CHECKED].to_pylist()]
                warning = warning_about(first, languages)
    report = {"pairs": sum(rows.values()), "skipped": skipped.rows(), "warning": warning}
    writer.write_json("report.json", report | ({"rows": rows} if download.input.synthesis else {}))


def read_shard(artifact: Artifact, name: str, rows: slice = slice(None)) -> pa.Table:
    return from_parquet(artifact.read(name))[rows]
