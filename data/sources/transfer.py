"""What a scheme offers so that its files can be downloaded."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol


class ResumePoint(NamedTuple):
    """How far an earlier download got, and in which version of the file."""

    offset: int
    version: str


class Transfer(NamedTuple):
    """A download in progress: the chunks as they arrive, and what is known of their file."""

    chunks: Iterable[bytes]
    start: int = 0
    """Where in the file the chunks begin: at the resume point if it still holds, else at 0."""
    size: int | None = None
    """The size of the whole file in bytes, if it is known."""
    version: str | None = None
    """What a later resume point may refer to. None if the transfer cannot be resumed."""


class Remote(Protocol):
    """The functions that the module of a scheme offers for downloading.

    Each makes one attempt. It raises TransientError if another may do better, or else InputError.
    """

    def version(self, address: str) -> str | None:
        """Return a token that changes with a file's content, or None if the server gives none."""

    def read(self, address: str, resume: ResumePoint | None) -> AbstractContextManager[Transfer]:
        """Open the download of a file, from the resume point if the file is still that version."""
