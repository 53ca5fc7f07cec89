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
"""Told the bytes held so far, and the file's size if it is known."""

REMOTES = {"http": "web", "https": "web", "s3": "s3", "hf": "huggingface", "synthetic": "synthetic"}


def version_of(address: str) -> str | None:
    """A cheap token that changes with the content, or None if the server gives none."""
    remote = _remote(address)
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
        _complete(partial, progress)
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
    """The start of a download, with a note beside it of what it is the start of."""

    def __init__(self, address: str, target: Path) -> None:
        self.address = address
        self.target = target
        self.path = target.with_name(f"{target.name}.part")
        self.note = target.with_name(f"{target.name}.part.json")

    def resume_point(self) -> ResumePoint | None:
        # A kill may have left either file missing, or the note half written.
        with suppress(FileNotFoundError, ValueError):
            address, version, size = json.loads(self.note.read_bytes())
            held = self.path.stat().st_size
            if address == shown(self.address) and version and held:
                # Asking for at least one byte has even a whole file's version confirmed.
                return ResumePoint(min(held, size - 1) if size else held, version)
        return None

    def resumable_bytes(self) -> int:
        resume = self.resume_point()
        return resume.offset if resume else 0

    def extend(self, transfer: Transfer, progress: Progress | None) -> None:
        held = transfer.start
        with self.path.open("ab") as file:
            # In this order, so that the note never vouches for another version's bytes.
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
        self.path.replace(self.target)
        self.note.unlink()

    def discard(self) -> None:
        self.path.unlink()
        self.note.unlink()


def _complete(partial: PartialFile, progress: Progress | None) -> None:
    remote = _remote(partial.address)

    def attempt() -> None:
        with remote.read(partial.address, partial.resume_point()) as transfer:
            partial.extend(transfer, progress)

    # A large file on a bad line is cut many times. Carry on while the attempts gain ground.
    while True:
        before = partial.resumable_bytes()
        try:
            return with_retries(partial.address, attempt)
        except ConnectionError:
            if partial.resumable_bytes() <= before:
                raise


def _remote(address: str) -> Remote:
    module = REMOTES.get(scheme_of(address) or "")
    if module is None:
        raise InputError(f"{shown(address)} is not the address of a file to download.")
    return cast(Remote, import_module(f".schemes.{module}", __package__))
