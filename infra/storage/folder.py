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


class Entry(NamedTuple):
    size: int
    sha256: str


@dataclass(frozen=True)
class Folder:
    filesystem: fs.FileSystem = field(compare=False)
    path: str

    @classmethod
    def at(cls, location: str | Path) -> Self:
        """A path, or a URI that `pyarrow.fs` knows."""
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
        return self.path.rpartition("/")[2]

    @property
    def on_disk(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def children(self) -> list[str]:
        return sorted(info.base_name for info in self._listing(recursive=False))

    def files(self) -> dict[str, fs.FileInfo]:
        """Every file below, by its path from here."""
        listing = self._listing(recursive=True)
        return {info.path[len(self.path) + 1 :]: info for info in listing if info.is_file}

    def size(self) -> int:
        return sum(info.size for info in self.files().values())

    def info(self, name: str) -> fs.FileInfo:
        return self.filesystem.get_file_info(f"{self.path}/{name}")

    def open(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(f"{self.path}/{name}")

    def read(self, name: str) -> bytes:
        """Arrow notes an object's size on opening it. If the object is then replaced, Arrow cuts
        the new one to that size, or fills it up with stray bytes. So such a read is repeated."""
        while True:
            with self.open(name) as file:
                data: bytes = file.readall()
            if self.on_disk or self.info(name).size == len(data):
                return data

    def measure(self, name: str) -> Entry:
        with self.open(name) as file:
            return _copy(file, None)

    def write(
        self, name: str, content: bytes | BinaryIO, *, durable: bool = True, private: bool = False
    ) -> Entry:
        """A reader sees the old file or the whole new one. If `durable`, a power cut does too.

        The exception is an upload whose source fails: Arrow completes it with what it has. So only
        a manifest, which does not parse when it is cut short, says that a file is whole.
        """
        with self._writing(name, durable, 0o600 if private else 0o666) as file:
            return _copy(io.BytesIO(content) if isinstance(content, bytes) else content, file)

    def copy_in(self, name: str, origin: "Folder", origin_name: str) -> None:
        """Copy within one store. On a disk that is a hard link, which takes no space."""
        source, target = f"{origin.path}/{origin_name}", f"{self.path}/{name}"
        if self.on_disk:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # not every file system has links
                return os.link(source, target)
        self.filesystem.copy_file(source, target)
        return None

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.path}/{name}")

    def delete(self) -> None:
        if self.on_disk:
            shutil.rmtree(self.path, ignore_errors=True)
        elif self.filesystem.get_file_info(self.path).type == fs.FileType.Directory:
            with suppress(FileNotFoundError):  # a server may tidy an empty folder away meanwhile
                self.filesystem.delete_dir(self.path)

    def _listing(self, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        listing = self.filesystem.get_file_info(selector)
        return [info for info in listing if not info.base_name.startswith(".")]

    @contextmanager
    def _writing(self, name: str, durable: bool, mode: int) -> Iterator[BinaryIO]:
        if not self.on_disk:  # an object appears only when its upload is complete
            with self.filesystem.open_output_stream(f"{self.path}/{name}", None) as stream:
                yield stream
            return
        target = Path(self.path, name)
        aside = target.with_name(f".{uuid.uuid4().hex}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            aside.touch(mode)
            with aside.open("wb") as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            aside.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from error
        finally:
            with suppress(OSError):
                aside.unlink()


def _copy(source: BinaryIO, target: BinaryIO | None) -> Entry:
    size, digest = 0, hashlib.sha256()
    while block := source.read(BLOCK):
        size += len(block)
        digest.update(block)
        if target is not None:
            target.write(block)
    return Entry(size, digest.hexdigest())
