"""Reach the bytes inside compressed files and archives.

Members are only ever streamed. Nothing is extracted, so their names cannot lead anywhere.
"""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import IO, Any, Literal
from urllib.parse import urlsplit

from ... import InputError
from .records import InputFile

CHUNK_BYTES = 1 << 16
MAX_COMPRESSION_LAYERS = 3
# Text packs to about a third, and the wordiest XML to about a fiftieth.
MAX_UNPACK_RATIO = 200
FREE_UNPACKED_BYTES = 32 << 20

_PACKED_SUFFIX = re.compile(r"(\.(gz|bz2|xz|zst|zstd))+$", re.IGNORECASE)
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tzst")
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Document:
    """A file, or one member of an archive. Each `open` gives a stream of its own."""

    file: InputFile
    member: str | None = None

    @property
    def name(self) -> str:
        """The name for messages: the file's, with the member's in brackets."""
        return f"{self.file.name} ({self.member})" if self.member else self.file.name

    @property
    def filename(self) -> PurePosixPath:
        """The name that tells the format: without a query, or the suffixes of compression."""
        if self.member:
            name = self.member
        elif "://" in self.file.name:
            name = urlsplit(self.file.name).path
        else:
            name = self.file.name
        return PurePosixPath(_PACKED_SUFFIX.sub("", name))

    @property
    def suffix(self) -> str:
        """The suffix that tells the format, in lower case: ".tmx" for memory.TMX.gz."""
        return self.filename.suffix.lower()

    @property
    def is_named_archive(self) -> bool:
        """Whether the name is that of a zip or tar archive, whatever the content is."""
        return self.suffix in _ARCHIVE_SUFFIXES

    def inside(self, member: str) -> "Document":
        """Return the document for one member of this archive."""
        return replace(self, member=member)

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Open a stream of the document's bytes, unpacked from any compression and archive."""
        with self._explaining_damage(), ExitStack() as stack:
            disk = stack.enter_context(self.file.path.open("rb"))
            stream = self._decompress(disk, disk, stack)
            if self.member is not None:
                member = stack.enter_context(self._open_member(stream))
                stream = self._decompress(self._size_limited(member, disk), disk, stack)
            yield stream

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Open the unpacked bytes for random access, through a temporary copy if need be.

        This is for formats that keep their index at the end.
        """
        with self.open() as stream, _seekable(stream) as copy:
            yield copy

    def is_archive(self) -> bool:
        """Return whether the content is a zip or tar archive. Refuse one that is only named so."""
        if self.file.path.is_fifo():  # looking at its start would use that up
            raise InputError(f"{self.name}: a corpus cannot be a pipe. Save it to a file.")
        with self.open() as stream:
            is_archive = _archive_kind(stream) is not None
        if self.is_named_archive and not is_archive:
            raise InputError(f"{self.name}: this is not an archive, or it is damaged.")
        return is_archive

    def members(self) -> Iterator[str]:
        """Yield the names of the archive's regular files.

        A tar has no index and is read as far as the names are taken, so stop early if you can.
        """
        with self.open() as stream:
            if _archive_kind(stream) == "zip":
                with _seekable(stream) as copy, zipfile.ZipFile(copy) as archive:
                    yield from (info.filename for info in archive.infolist() if not info.is_dir())
            else:
                with tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK_BYTES) as tar:
                    yield from (info.name for info in tar if info.isfile())

    def check_unpacked_size(self, unpacked: int, packed: int) -> None:
        """Raise InputError if `packed` bytes have unpacked to more than the limit allows."""
        if unpacked > FREE_UNPACKED_BYTES + MAX_UNPACK_RATIO * packed:
            raise InputError(
                f"{self.name}: it unpacks to more than {MAX_UNPACK_RATIO} times its size, which "
                "is the limit. If you trust it, unpack it yourself or save it as plain text."
            )

    @contextmanager
    def _open_member(self, stream: io.BufferedReader) -> Iterator[IO[bytes]]:
        """Open this document's member within the stream of its zip or tar archive."""
        assert self.member is not None
        if _archive_kind(stream) == "zip":
            with _seekable(stream) as copy, zipfile.ZipFile(copy) as archive:
                try:
                    member = archive.open(self.member)
                except RuntimeError as error:  # a password, or a rare kind of compression
                    raise InputError(
                        f"{self.name}: it is encrypted or packed in an unsupported way. "
                        "Unpack it yourself."
                    ) from error
                with member:
                    yield member
            return
        with tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK_BYTES) as tar:
            entry = next(info for info in tar if info.isfile() and info.name == self.member)
            content = tar.extractfile(entry)
            assert content is not None
            yield content
            # A compressed tar's only checksum comes after its last member.
            was_read_to_its_end = not content.read(1)
            if was_read_to_its_end and not stream.seekable():
                while stream.read(CHUNK_BYTES):
                    pass

    def _decompress(
        self, stream: io.BufferedReader, disk: IO[bytes], stack: ExitStack
    ) -> io.BufferedReader:
        """Return a stream with each layer of compression undone, or as it is if it has none.

        `disk` is the file as it is stored, and `stack` closes the streams that are opened here.
        """
        for _ in range(MAX_COMPRESSION_LAYERS + 1):
            decompressor = _decompressor(stream.peek(10))
            if decompressor is None:
                return stream
            stream = self._size_limited(stack.enter_context(decompressor(stream)), disk)
        raise InputError(
            f"{self.name}: it is compressed more than {MAX_COMPRESSION_LAYERS} times over, "
            "which is the limit. Unpack it yourself."
        )

    def _size_limited(self, stream: IO[bytes], disk: IO[bytes]) -> io.BufferedReader:
        """Wrap an unpacked stream so that it fails once it far outgrows what was read from disk."""
        counting = _CountingStream(
            stream, lambda total: self.check_unpacked_size(total, disk.tell())
        )
        return io.BufferedReader(counting, CHUNK_BYTES)

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        """Turn the errors of a missing, unreadable or damaged file into InputError."""
        try:
            yield
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise InputError(f"{self.name}: {error.strerror}.") from error
        except (*_DAMAGE, _zstd().ZstdError) as error:
            raise InputError(
                f"{self.name}: it is cut short or damaged ({error}). Download or copy it again."
            ) from error


class _CountingStream(io.RawIOBase):
    """A stream that passes another on, and reports after each read how many bytes have gone by."""

    def __init__(self, stream: IO[bytes], report: Callable[[int], None]) -> None:
        self._stream = stream
        self._report = report
        self._total = 0

    def readable(self) -> bool:
        """Return True, which `io.BufferedReader` requires of the stream that it wraps."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Read bytes into a buffer, report the total so far, and return how many were read."""
        data = self._stream.read(len(buffer))
        self._total += len(data)
        self._report(self._total)
        buffer[: len(data)] = data
        return len(data)


def _decompressor(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    """Return the function that opens a stream with these first bytes, or None if not compressed."""
    # The signature tells, since browsers and servers pack and unpack files without renaming them.
    if head.startswith(b"\x1f\x8b"):
        return gzip.open
    if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P)", head):
        return bz2.open
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.open
    if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        return lambda stream: _zstd().open(stream)
    return None


def _zstd() -> Any:
    """Import and return the Zstandard module: Python's own from 3.14 on, or else its backport."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _archive_kind(stream: io.BufferedReader) -> Literal["zip", "tar"] | None:
    """Return "zip" or "tar" by a stream's first bytes, or None. No byte is used up."""
    head = stream.peek(tarfile.BLOCKSIZE)
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return "zip"
    return "tar" if head[257:265] in (tarfile.POSIX_MAGIC, tarfile.GNU_MAGIC) else None


@contextmanager
def _seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Give a stream itself if it can seek, or else a copy of it in a temporary file."""
    if stream.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy
