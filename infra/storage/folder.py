"""A folder on a disk or in object storage, with only the operations that both do alike."""

import hashlib
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import pyarrow as pa
from pyarrow import fs

BLOCK = 1 << 22
LARGEST_COPY_BYTES = 5 << 30  # S3 refuses to copy a larger object in one request.


class Entry(NamedTuple):
    """The size and the SHA-256 of a file."""

    size: int
    sha256: str


@dataclass(frozen=True)
class Folder:
    """A folder on a local disk or in object storage, reached through `pyarrow.fs`."""

    filesystem: fs.FileSystem = field(compare=False)
    path: str

    @classmethod
    def at(cls, location: str | Path) -> Self:
        """Return the folder at a local path, or at a URI that `pyarrow.fs` knows, such as s3://."""
        if "://" in str(location):
            filesystem, path = fs.FileSystem.from_uri(location)
            return cls(filesystem, path.rstrip("/"))
        return cls(fs.LocalFileSystem(), str(Path(location).absolute()))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.on_disk else f"{self.filesystem.type_name}://{self.path}"

    @property
    def name(self) -> str:
        """The last part of the folder's path."""
        return self.path.rpartition("/")[2]

    @property
    def on_disk(self) -> bool:
        """Whether the folder is on a mounted file system, and not in object storage."""
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def children(self) -> list[str]:
        """Return the sorted names of the files and folders directly inside, but for hidden ones."""
        return sorted(info.base_name for info in self._listing(recursive=False))

    def files(self) -> dict[str, fs.FileInfo]:
        """Return the metadata of every visible file below the folder, by its relative path."""
        listing = self._listing(recursive=True)
        return {info.path[len(self.path) + 1 :]: info for info in listing if info.is_file}

    def size(self) -> int:
        """Return the total bytes of the visible files below the folder."""
        return sum(info.size for info in self.files().values())

    def info(self, name: str) -> fs.FileInfo:
        """Return a file's metadata, such as its size and time, or that it does not exist."""
        return self.filesystem.get_file_info(f"{self.path}/{name}")

    def open(self, name: str) -> pa.NativeFile:
        """Open a file of the folder for binary reading with random access."""
        return self.filesystem.open_input_file(f"{self.path}/{name}")

    def read(self, name: str) -> bytes:
        """Return the whole content of a file.

        Arrow notes an object's size on opening it. If the object is then replaced, Arrow cuts the
        new one to that size, or fills it up with stray bytes. So such a read is repeated.
        """
        while True:
            with self.open(name) as file:
                data: bytes = file.readall()
            if self.on_disk or self.info(name).size == len(data):
                return data

    def measure(self, name: str) -> Entry:
        """Read a file through, and return its size and SHA-256."""
        with self.open(name) as file:
            return _copy(file, None)

    def write(
        self, name: str, content: bytes | BinaryIO, *, durable: bool = True, private: bool = False
    ) -> Entry:
        """Write a file atomically, and return its size and SHA-256.

        A reader sees the old file or the whole new one. If `durable`, that holds after a power cut
        too. If `private`, only the owner can read a file on a disk.

        The exception is an upload whose source fails: Arrow completes it with what it has. So only
        a manifest, which does not parse when it is cut short, says that a file is whole.
        """
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        mode = 0o600 if private else 0o666
        with self._writing(name, durable, mode) as file:
            return _copy(source, file)

    def copy_in(self, name: str, origin: "Folder", origin_name: str) -> None:
        """Copy a file here from another folder of the same store, as a hard link where possible."""
        source = f"{origin.path}/{origin_name}"
        target = f"{self.path}/{name}"
        if self.on_disk:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # not every file system has links
                os.link(source, target)
                return
        elif (origin.info(origin_name).size or 0) > LARGEST_COPY_BYTES:
            with origin.open(origin_name) as file:  # Arrow uploads a stream in parts.
                self.write(name, file)
            return
        self.filesystem.copy_file(source, target)

    def remove(self, name: str) -> None:
        """Delete one file of the folder, if it exists."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.path}/{name}")

    def delete(self) -> None:
        """Delete the folder and everything in it, if it exists."""
        if self.on_disk:
            shutil.rmtree(self.path, ignore_errors=True)
        elif self.filesystem.get_file_info(self.path).type == fs.FileType.Directory:
            with suppress(FileNotFoundError):  # a server may tidy an empty folder away meanwhile
                self.filesystem.delete_dir(self.path)

    def _listing(self, recursive: bool) -> list[fs.FileInfo]:
        """Return the metadata of the entries whose names start with no dot, if there are any."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        listing = self.filesystem.get_file_info(selector)
        return [info for info in listing if not info.base_name.startswith(".")]

    @contextmanager
    def _writing(self, name: str, durable: bool, mode: int) -> Iterator[BinaryIO]:
        """Yield a stream to write to, whose content appears under `name` only as the block ends."""
        if not self.on_disk:  # an object appears only when its upload is complete
            with self.filesystem.open_output_stream(f"{self.path}/{name}", None) as stream:
                yield stream
            return
        target = Path(self.path, name)
        temporary = target.with_name(f".{uuid.uuid4().hex}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary.touch(mode)
            with temporary.open("wb") as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            temporary.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from error
        finally:
            with suppress(OSError):
                temporary.unlink()


def _copy(source: BinaryIO, target: BinaryIO | None) -> Entry:
    """Read `source` to its end, copying it to `target` if given; return its size and SHA-256."""
    size = 0
    digest = hashlib.sha256()
    while block := source.read(BLOCK):
        size += len(block)
        digest.update(block)
        if target is not None:
            target.write(block)
    return Entry(size, digest.hexdigest())
