"""Downloads that resume, are checked, and appear whole or not at all."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import cast

from ... import InputError
from . import checksums
from .address import scheme_of, shown
from .retries import TransientError, with_retries
from .transfer import Remote, ResumePoint, Transfer

Progress = Callable[[int, int | None], None]
"""A callback that is given the bytes held so far, and the file's size if that is known."""

REMOTES = {"http": "web", "https": "web", "s3": "s3", "hf": "huggingface", "synthetic": "synthetic"}


def version_of(address: str) -> str | None:
    """Return a token that changes with a remote file's content, or None if there is none.

    The file is not downloaded.
    """
    remote = _remote_for(address)
    return with_retries(address, lambda: remote.version(address))


def fetch(
    address: str, target: Path, checksum: str | None = None, progress: Progress | None = None
) -> None:
    """Download an address to `target`, carrying on from an earlier attempt if there was one.

    Raises InputError if trying again cannot help, and ConnectionError if it might.
    The caller makes sure that only one process writes to a target at a time.
    """
    if checksum:
        checksums.parse(checksum)  # a mistyped one should not cost a download
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = PartialFile(address, target)
    # The first wrong checksum may be the fault of what was kept, or of one bad transfer.
    for _ in range(2):
        _download_rest(partial, progress)
        difference = checksums.mismatch(partial.path, checksum) if checksum else None
        if difference is None:
            partial.publish()
            return
        partial.discard()
    raise InputError(
        f"{shown(address)} was downloaded twice, and {difference}. The server has another file "
        "than the expected one. Correct the address or data.checksums, or put the right file in "
        "data.mirror."
    )


class PartialFile:
    """An unfinished download, with a note beside it of the file and version that it is from."""

    def __init__(self, address: str, target: Path) -> None:
        self.address = address
        self.target = target
        self.path = target.with_name(f"{target.name}.part")
        self.note = target.with_name(f"{target.name}.part.json")

    def resume_point(self) -> ResumePoint | None:
        """Return where the download can carry on, or None if it has to start anew."""
        # A kill may have left either file missing, or the note half written.
        with suppress(FileNotFoundError, ValueError):
            address, version, size = json.loads(self.note.read_bytes())
            held_bytes = self.path.stat().st_size
            if address == shown(self.address) and version and held_bytes:
                # Asking for at least one byte has even a whole file's version confirmed.
                offset = min(held_bytes, size - 1) if size else held_bytes
                return ResumePoint(offset, version)
        return None

    def resumable_bytes(self) -> int:
        """Return how many bytes another attempt would not have to download again."""
        resume = self.resume_point()
        return resume.offset if resume else 0

    def extend(self, transfer: Transfer, progress: Progress | None) -> None:
        """Write a transfer's chunks to the file, from the offset at which the transfer starts.

        Raises TransientError if the file does not then have the size that the server stated.
        """
        held = transfer.start
        with self.path.open("ab") as file:
            # The file is cut first, so that the note never vouches for another version's bytes.
            file.truncate(held)
            self.note.write_text(json.dumps([shown(self.address), transfer.version, transfer.size]))
            for chunk in transfer.chunks:
                held += file.write(chunk)
                if progress:
                    progress(held, transfer.size)
            file.flush()
            os.fsync(file.fileno())
        if transfer.size not in (None, held):
            raise TransientError(f"the server sent {held:,} of {transfer.size:,} bytes")

    def publish(self) -> None:
        """Move the finished download to its target, and delete its note."""
        self.path.replace(self.target)
        self.note.unlink()

    def discard(self) -> None:
        """Delete what has been downloaded, and its note."""
        self.path.unlink()
        self.note.unlink()


def _download_rest(partial: PartialFile, progress: Progress | None) -> None:
    """Download the rest of a partial file, trying again for as long as the attempts gain ground."""
    remote = _remote_for(partial.address)

    def attempt() -> None:
        with remote.read(partial.address, partial.resume_point()) as transfer:
            partial.extend(transfer, progress)

    # A large file on a bad line is cut many times.
    while True:
        before = partial.resumable_bytes()
        try:
            return with_retries(partial.address, attempt)
        except ConnectionError:
            if partial.resumable_bytes() <= before:
                raise


def _remote_for(address: str) -> Remote:
    """Import and return the module that downloads from an address's scheme."""
    module = REMOTES.get(scheme_of(address) or "")
    if module is None:
        raise InputError(f"{shown(address)} is not the address of a file to download.")
    return cast(Remote, import_module(f".schemes.{module}", __package__))
