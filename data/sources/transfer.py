"""What a scheme offers so that its files can be downloaded."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol


class ResumePoint(NamedTuple):
    """How far an earlier download got, and in which version of the file."""

    offset: int
    version: str


class Transfer(NamedTuple):
    chunks: Iterable[bytes]
    start: int = 0
    """Where in the file the chunks begin: at the resume point if it still holds, else at 0."""
    size: int | None = None
    """Of the whole file."""
    version: str | None = None
    """What a later resume point may refer to. None if the transfer cannot be resumed."""


class Remote(Protocol):
    """One attempt at each thing. Raises TransientError if another may do better, or InputError."""

    def version(self, address: str) -> str | None: ...

    def read(
        self, address: str, resume: ResumePoint | None
    ) -> AbstractContextManager[Transfer]: ...
