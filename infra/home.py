"""The home: the folder that holds whatever the environment does not send elsewhere."""

import glob
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlsplit

from filelock import FileLock

from .. import InputError
from .storage.folder import Folder
from .storage.private import close_folders_below, close_home
from .storage.sqlite_hosts import sqlite_file

DATABASES = ("sqlite", "postgresql", "mysql", "mssql", "file", "")
FOLDERS = ("downloads", "mlflow-artifacts", "prefect", "runs", "schedules", "store")


def is_served(tracking_uri: str) -> bool:
    """Whether a server or a hosted service is at this address, and not a bare database."""
    scheme = urlsplit(tracking_uri).scheme.partition("+")[0]
    return scheme not in DATABASES or tracking_uri == "databricks"


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls) -> Self:
        """The home that the environment names. If it exists, it is closed to other users."""
        home = cls(Path(os.environ.get("ATTNFLOW_HOME") or ".attnflow").expanduser().absolute())
        if home.path.is_dir():
            home._close()
        return home

    def create(self) -> None:
        """Make the home for its owner alone, or close the one that exists."""
        try:
            self.path.mkdir(mode=0o700, parents=True)
            (self.path / ".gitignore").write_text("*\n")
        except OSError as error:
            if not self.path.is_dir():
                raise InputError(
                    f"Cannot create {self.path}: {error.strerror}. Set ATTNFLOW_HOME to a folder."
                ) from None
        self._close()

    def _close(self) -> None:
        if close_home(self.path):
            for name in FOLDERS:
                close_folders_below(self.path / name)

    def once(self, name: str, make: Callable[[], str]) -> str:
        """A text that is made at first use, and kept in a file that only its owner can read."""
        path = self.path / name
        with FileLock(f"{path}.lock"):
            if not path.exists():
                Folder.at(path.parent).write(path.name, make().encode(), private=True)
        return path.read_text().strip()

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.path.resolve())

    def moved(self, value: Any, was: Path) -> Any:
        """Plain data that was written when the home was at `was`, with its paths as they are now.

        A file of the project around the home is taken to have moved with it, if it is found there.
        """
        if isinstance(value, dict):
            return {key: self.moved(each, was) for key, each in value.items()}
        if isinstance(value, list):
            return [self.moved(each, was) for each in value]
        if not isinstance(value, str) or not Path(value).is_relative_to(was.parent):
            return value
        if Path(value).is_relative_to(was):
            return str(self.path / Path(value).relative_to(was))
        within = str(Path(value).relative_to(was.parent))
        stem = re.split(r"[{*?\[:]", within)[0]  # of train.{lang}, or of filters.py:keep
        found = glob.glob(f"{glob.escape(stem)}*", root_dir=self.path.parent)  # noqa: PTH207
        return str(self.path.parent / within) if found else value

    def store(self, storage: str | None = None) -> Folder:
        try:
            return Folder.at(storage or self.path / "store")
        except (OSError, ValueError) as error:
            raise InputError(f"compute.storage: {error}") from None

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or self.database_uri

    @property
    def database_uri(self) -> str:
        return f"sqlite:///{quote(bytes(self.database))}"

    @property
    def uses_own_database(self) -> bool:
        """Whether MLflow's record is kept in this home's SQLite file."""
        in_use = sqlite_file(self.tracking_uri)
        return in_use is not None and in_use.resolve() == self.database.resolve()

    @property
    def has_tracking(self) -> bool:
        """Whether there is an MLflow to ask, without making its database."""
        return bool(os.environ.get("MLFLOW_TRACKING_URI")) or self.database.exists()

    @property
    def database(self) -> Path:
        return self.path / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.path / "mlflow-artifacts"

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def schedules(self) -> Path:
        return self.path / "schedules"

    @property
    def downloads(self) -> Path:
        return self.path / "downloads"
