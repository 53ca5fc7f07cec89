"""The home: the folder that holds whatever the environment does not send elsewhere."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock

from .. import InputError
from .storage.folder import Folder


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls) -> Self:
        return cls(Path(os.environ.get("ATTNFLOW_HOME") or ".attnflow").expanduser().absolute())

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True)
            (self.path / ".gitignore").write_text("*\n")
        except OSError as error:
            if not self.path.is_dir():
                raise InputError(
                    f"Cannot create {self.path}: {error.strerror}. Set ATTNFLOW_HOME to a folder."
                ) from None

    def once(self, name: str, make: Callable[[], str]) -> str:
        """A text that is made at first use, and kept in a file that only its owner can read."""
        path = self.path / name
        with FileLock(f"{path}.lock"):
            if not path.exists():
                Folder.at(path.parent).write(path.name, make().encode(), private=True)
        return path.read_text().strip()

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.path.resolve())

    def store(self, storage: str | None = None) -> Folder:
        try:
            return Folder.at(storage or self.path / "store")
        except (OSError, ValueError) as error:
            raise InputError(f"compute.storage: {error}") from None

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self.path / 'mlflow.db'}"

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def schedules(self) -> Path:
        return self.path / "schedules"

    @property
    def downloads(self) -> Path:
        return self.path / "downloads"
