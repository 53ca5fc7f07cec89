"""Artifacts: the immutable folders in which every stage and every checkpoint is published.

    <entry>/<attempt>/...    files, written by one attempt and never changed
    <entry>/manifest.json    names the attempt that counts, with each file's size and hash

Writing the manifest is the one step that publishes. Nothing is renamed, so object storage and a
disk behave alike, and two attempts at once cannot mix their files.
"""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from ... import InputError
from .folder import BLOCK, Entry, Folder

FORMAT = 1
MANIFEST = "manifest.json"
ALWAYS_HASHED_BYTES = 256 << 20

Spec = dict[str, Any]


class Damaged(Exception):
    """A published file is not what its manifest says. The manifest has been withdrawn."""


def digest_of(value: object) -> str:
    """Return a hash of any value that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@contextmanager
def _naming_a_full_disk(directory: str) -> Iterator[None]:
    """Add a directory's name to the error of a write that found no room, which names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and error.filename is None:
            raise OSError(error.errno, error.strerror, directory) from error
        raise


def new_attempt() -> str:
    """Return a name for the folder of a new attempt at an artifact."""
    return uuid.uuid4().hex[:8]


def check_format(found: int, known: int, where: object) -> None:
    """Raise InputError if stored data has a newer format than the latest `known` one."""
    if found > known:
        raise InputError(
            f"{where} has format {found}, and this attnflow reads up to {known}. Upgrade attnflow."
        )


@dataclass(frozen=True)
class Artifact:
    """A published folder. Whatever is read through it has been checked against its hash."""

    entry: "CacheEntry"
    folder: Folder
    files: dict[str, Entry]
    spec: Spec

    def names(self, prefix: str = "") -> list[str]:
        """Return the sorted names of the files that begin with `prefix`."""
        return sorted(name for name in self.files if name.startswith(prefix))

    def digest(self, prefix: str = "") -> str:
        """Return a hash of the content of the files whose names begin with `prefix`."""
        return digest_of([self.files[name].sha256 for name in self.names(prefix)])

    def read(self, name: str) -> bytes:
        """Return the content of a file, or raise Damaged if it does not match its hash."""
        with suppress(FileNotFoundError):
            data = self.folder.read(name)
            if hashlib.sha256(data).hexdigest() == self.files[name].sha256:
                return data
        raise self._withdraw(name)

    def json(self, name: str) -> Any:
        """Return the parsed content of a JSON file."""
        return json.loads(self.read(name))

    @contextmanager
    def on_disk(self, name: str) -> Iterator[Path]:
        """Give a local path to one hash-checked file, which is valid until the block ends."""
        with self.local_folder([name]) as directory:
            yield directory / name

    @contextmanager
    def local_folder(self, names: Iterable[str] | None = None) -> Iterator[Path]:
        """Give a local directory that holds the named files, or all of them, hash-checked.

        The directory must only be read. In a store on a disk, it is the artifact's own folder.
        From object storage the files are downloaded, and are deleted when the block ends.
        """
        names = self.names() if names is None else list(names)
        if self.folder.on_disk:
            for name in names:
                self._verify(self.folder, name)
            yield Path(self.folder.path)
        else:
            with TemporaryDirectory(prefix="attnflow-") as scratch:
                self.download(Path(scratch), names)
                yield Path(scratch)

    def download(self, directory: Path, names: Iterable[str] | None = None) -> None:
        """Copy the named files, or all of them, into a local directory, and check their hashes."""
        for name in self.names() if names is None else names:
            path = directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with self.folder.open(name) as stored, path.open("wb") as copy:
                    shutil.copyfileobj(stored, copy, BLOCK)
            except FileNotFoundError:
                raise self._withdraw(name) from None
            self._verify(Folder.at(directory), name)

    def intact(self) -> bool:
        """Return whether all files are there and unchanged.

        Of a large artifact, only files touched since it was published are hashed again, so that a
        cached run takes seconds. Silent decay is still caught when the file is read.
        """
        stored = self.folder.files()
        published_ns = self.entry.folder.info(MANIFEST).mtime_ns or 0
        is_small = sum(entry.size for entry in self.files.values()) <= ALWAYS_HASHED_BYTES
        for name, entry in self.files.items():
            if name not in stored or stored[name].size != entry.size:
                return False
            needs_hashing = is_small or stored[name].mtime_ns > published_ns
            if needs_hashing and self.folder.measure(name) != entry:
                return False
        return True

    def _verify(self, folder: Folder, name: str) -> None:
        """Raise Damaged unless the file in `folder` has the size and hash in the manifest."""
        with suppress(FileNotFoundError):
            if folder.measure(name) == self.files[name]:
                return
        raise self._withdraw(name)

    def _withdraw(self, name: str) -> Damaged:
        """Unpublish this artifact because of a damaged file, and return the error to raise."""
        current = self.entry.published()
        if current and current.folder == self.folder:
            self.entry.folder.remove(MANIFEST)
        return Damaged(f"{self.folder}/{name} is damaged or gone")


@dataclass
class ArtifactWriter:
    """A writer that collects files in a fresh folder, and then publishes them as an artifact."""

    entry: "CacheEntry"
    folder: Folder
    files: dict[str, Entry] = field(default_factory=dict)

    def write(self, name: str, content: bytes | BinaryIO) -> None:
        """Add a file, from bytes or from an open stream."""
        self.files[name] = self.folder.write(name, content)

    def write_file(self, name: str, path: Path) -> None:
        """Add a copy of a local file, without holding it in memory."""
        with path.open("rb") as file:
            self.write(name, file)

    @contextmanager
    def local_folder(self) -> Iterator[Path]:
        """Give an empty local directory, whose files are added to the artifact when the block ends.

        In a store on a disk, the directory lies in the store, so that no file is copied.
        """
        parent = Path(self.folder.path) if self.folder.on_disk else None
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with (
            TemporaryDirectory(prefix=".attnflow-", dir=parent) as scratch,
            _naming_a_full_disk(scratch),
        ):
            if parent:  # A team must be able to list it, and to delete it if this process dies.
                shutil.copymode(parent, scratch)
            yield Path(scratch)
            for path in sorted(Path(scratch).rglob("*")):
                if not path.is_file():
                    continue
                name = path.relative_to(scratch).as_posix()
                if parent and not path.is_symlink():
                    self._move_in(name, path)
                else:
                    self.write_file(name, path)

    def _move_in(self, name: str, path: Path) -> None:
        """Add a file of the store's own disk by renaming it, once it would survive a power cut."""
        target = Path(self.folder.path, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
        shutil.copymode(target, path)  # Some libraries write files that only their owner can read.
        with path.open("rb") as file:
            os.fsync(file.fileno())
        path.replace(target)
        self.files[name] = self.folder.measure(name)

    def write_json(self, name: str, value: object) -> None:
        """Add a file that holds a value as JSON."""
        self.write(name, json.dumps(value, indent=1, ensure_ascii=False).encode())

    def adopt(self, name: str, origin: Artifact, origin_name: str) -> None:
        """Add a file of another artifact in the same store. On a disk, that takes no space."""
        self.folder.copy_in(name, origin.folder, origin_name)
        self.files[name] = origin.files[origin_name]

    def publish(self, spec: Spec) -> Artifact:
        """Write the manifest, which makes the added files an artifact, and return that."""
        manifest = {
            "format": FORMAT,
            "attempt": self.folder.name,
            "spec": spec,
            "files": {name: entry._asdict() for name, entry in sorted(self.files.items())},
        }
        self.entry.folder.write(MANIFEST, json.dumps(manifest, indent=1).encode())
        return Artifact(self.entry, self.folder, self.files, spec)


@dataclass(frozen=True)
class CacheEntry:
    """The place in the store where one artifact is published, or will be."""

    folder: Folder

    def published(self) -> Artifact | None:
        """Return the artifact that the manifest names, if any, without checking its files."""
        try:
            manifest = json.loads(self.folder.read(MANIFEST))
            check_format(manifest["format"], FORMAT, self.folder / MANIFEST)
            files = {name: Entry(**entry) for name, entry in manifest["files"].items()}
            return Artifact(self, self.folder / manifest["attempt"], files, manifest["spec"])
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            return None

    def find(self) -> Artifact | None:
        """Return the published artifact if its files are intact, and otherwise None."""
        artifact = self.published()
        return artifact if artifact and artifact.intact() else None

    def require(self) -> Artifact:
        """Return the published artifact, or raise Damaged if there is none."""
        if artifact := self.published():
            return artifact
        raise Damaged(f"{self.folder} is gone")

    @contextmanager
    def writer(self, attempt: str | None = None) -> Iterator[ArtifactWriter]:
        """Give a writer to a fresh folder, which is deleted if the block fails.

        Processes that write one artifact together all give the same `new_attempt()`.
        """
        writer = ArtifactWriter(self, self.folder / (attempt or new_attempt()))
        try:
            yield writer
        except BaseException:
            with suppress(OSError):
                writer.folder.delete()
            raise

    def delete(self) -> None:
        """Delete the artifact and all attempts at it."""
        self.folder.remove(MANIFEST)  # This goes first, so that no one finds half an artifact.
        self.folder.delete()


@dataclass(frozen=True)
class Miss:
    """An artifact that is wanted and is not in the store. Any process can make it."""

    entry: CacheEntry
    spec: Spec

    def publish(self, make: Callable[[ArtifactWriter], None]) -> None:
        """Have `make` write the artifact's files, and publish them."""
        with self.entry.writer() as writer:
            make(writer)
            writer.publish(self.spec)
