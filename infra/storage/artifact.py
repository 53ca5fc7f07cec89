"""How every stage and every checkpoint is published.

    <entry>/<attempt>/...    files, written by one attempt and never changed
    <entry>/manifest.json    names the attempt that counts, with each file's size and hash

Writing the manifest is the one step that publishes. Nothing is renamed, so object storage and a
disk behave alike, and two attempts at once cannot mix their files.
"""

import hashlib
import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO

from ... import InputError
from .folder import Entry, Folder

FORMAT = 1
MANIFEST = "manifest.json"
ALWAYS_HASHED_BYTES = 256 << 20

Spec = dict[str, Any]


class Damaged(Exception):
    """A published file is not what its manifest says. The manifest has been withdrawn."""


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def check_format(found: int, known: int, where: object) -> None:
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
        return sorted(name for name in self.files if name.startswith(prefix))

    def digest(self, prefix: str = "") -> str:
        """Stands for the content of the files whose names begin with `prefix`."""
        return digest_of([self.files[name].sha256 for name in self.names(prefix)])

    def read(self, name: str) -> bytes:
        with suppress(FileNotFoundError):
            data = self.folder.read(name)
            if hashlib.sha256(data).hexdigest() == self.files[name].sha256:
                return data
        raise self._withdraw(name)

    def json(self, name: str) -> Any:
        return json.loads(self.read(name))

    @contextmanager
    def on_disk(self, name: str) -> Iterator[Path]:
        """A path to a file that is too large to read at once."""
        with NamedTemporaryFile(prefix="attnflow-") as copy:
            path = Path(self.folder.path, name) if self.folder.on_disk else Path(copy.name)
            try:
                if not self.folder.on_disk:
                    with self.folder.open(name) as stored:
                        shutil.copyfileobj(stored, copy, 1 << 22)
                    copy.flush()
                intact = Folder.at(path.parent).measure(path.name) == self.files[name]
            except FileNotFoundError:
                intact = False
            if not intact:
                raise self._withdraw(name)
            yield path

    def intact(self) -> bool:
        """Whether all files are there and unchanged.

        Of a large artifact, only files touched since it was published are hashed again, so that a
        cached run takes seconds. Silent decay is still caught when the file is read.
        """
        found, published = self.folder.files(), self.entry.folder.info(MANIFEST).mtime_ns or 0
        small = sum(entry.size for entry in self.files.values()) <= ALWAYS_HASHED_BYTES
        for name, entry in self.files.items():
            if name not in found or found[name].size != entry.size:
                return False
            if (small or found[name].mtime_ns > published) and self.folder.measure(name) != entry:
                return False
        return True

    def _withdraw(self, name: str) -> Damaged:
        if (current := self.entry.published()) and current.folder == self.folder:
            self.entry.folder.remove(MANIFEST)
        return Damaged(f"{self.folder}/{name} is damaged or gone")


@dataclass
class ArtifactWriter:
    """Files on their way to becoming an artifact."""

    entry: "CacheEntry"
    folder: Folder
    files: dict[str, Entry] = field(default_factory=dict)

    def write(self, name: str, content: bytes | BinaryIO) -> None:
        self.files[name] = self.folder.write(name, content)

    def write_json(self, name: str, value: object) -> None:
        self.write(name, json.dumps(value, indent=1, ensure_ascii=False).encode())

    def adopt(self, name: str, origin: Artifact, origin_name: str) -> None:
        self.folder.copy_in(name, origin.folder, origin_name)
        self.files[name] = origin.files[origin_name]

    def publish(self, spec: Spec) -> Artifact:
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
    """The place of one artifact."""

    folder: Folder

    def published(self) -> Artifact | None:
        """What the manifest names, unchecked."""
        try:
            manifest = json.loads(self.folder.read(MANIFEST))
            check_format(manifest["format"], FORMAT, self.folder / MANIFEST)
            files = {name: Entry(**entry) for name, entry in manifest["files"].items()}
            return Artifact(self, self.folder / manifest["attempt"], files, manifest["spec"])
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            return None

    def find(self) -> Artifact | None:
        artifact = self.published()
        return artifact if artifact and artifact.intact() else None

    def require(self) -> Artifact:
        if artifact := self.published():
            return artifact
        raise Damaged(f"{self.folder} is gone")

    @contextmanager
    def writer(self) -> Iterator[ArtifactWriter]:
        """A writer to a fresh folder, which is deleted if the block fails."""
        writer = ArtifactWriter(self, self.folder / uuid.uuid4().hex[:8])
        try:
            yield writer
        except BaseException:
            with suppress(OSError):
                writer.folder.delete()
            raise

    def delete(self) -> None:
        self.folder.remove(MANIFEST)  # first, so that no one finds half of it
        self.folder.delete()


@dataclass(frozen=True)
class Miss:
    """An artifact that is wanted and is not in the store. Any process can make it."""

    entry: CacheEntry
    spec: Spec

    def publish(self, make: Callable[[ArtifactWriter], None]) -> None:
        with self.entry.writer() as writer:
            make(writer)
            writer.publish(self.spec)
