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
    """Return whether an MLflow tracking URI names a server or a service, not a bare database."""
    scheme = urlsplit(tracking_uri).scheme.partition("+")[0]
    return scheme not in DATABASES or tracking_uri == "databricks"


@dataclass(frozen=True)
class Home:
    """The folder with a user's store, run records, schedules and local MLflow and Prefect data."""

    path: Path

    @classmethod
    def find(cls) -> Self:
        """Return the home at ATTNFLOW_HOME or else `./.attnflow`, made private if it exists."""
        path = Path(os.environ.get("ATTNFLOW_HOME") or ".attnflow")
        home = cls(path.expanduser().absolute())
        if home.path.is_dir():
            home._make_private()
        return home

    def create(self) -> None:
        """Create the home for its owner alone, or make the existing one private."""
        try:
            self.path.mkdir(mode=0o700, parents=True)
            (self.path / ".gitignore").write_text("*\n")
        except OSError as error:
            if not self.path.is_dir():
                raise InputError(
                    f"Cannot create {self.path}: {error.strerror}. Set ATTNFLOW_HOME to a folder."
                ) from None
        self._make_private()

    def _make_private(self) -> None:
        """Take the home's permissions from other users, and its subfolders' too if it was open."""
        if close_home(self.path):
            for name in FOLDERS:
                close_folders_below(self.path / name)

    def once(self, name: str, make: Callable[[], str]) -> str:
        """Return the text of the home's private file `name`, which `make` supplies at first use."""
        path = self.path / name
        with FileLock(f"{path}.lock"):
            if not path.exists():
                Folder.at(path.parent).write(path.name, make().encode(), private=True)
        return path.read_text().strip()

    def holds(self, path: Path) -> bool:
        """Return whether a path lies inside the home, once links are resolved."""
        return path.resolve().is_relative_to(self.path.resolve())

    def moved(self, value: Any, was: Path) -> Any:
        """Return nested data with its paths rewritten from the home's old place, `was`, to here.

        A file of the project around the home is taken to have moved with it, if it is found there.
        """
        if isinstance(value, dict):
            return {key: self.moved(item, was) for key, item in value.items()}
        if isinstance(value, list):
            return [self.moved(item, was) for item in value]
        if not isinstance(value, str) or not Path(value).is_relative_to(was.parent):
            return value
        if Path(value).is_relative_to(was):
            return str(self.path / Path(value).relative_to(was))
        within = str(Path(value).relative_to(was.parent))
        stem = re.split(r"[{*?\[:]", within)[0]  # of train.{lang}, or of filters.py:keep
        matches = glob.glob(f"{glob.escape(stem)}*", root_dir=self.path.parent)  # noqa: PTH207
        return str(self.path.parent / within) if matches else value

    def store(self, storage: str | None = None) -> Folder:
        """Return the store's folder: the path or URI `storage`, or else the one in the home."""
        try:
            return Folder.at(storage or self.path / "store")
        except (OSError, ValueError) as error:
            raise InputError(f"compute.storage: {error}") from None

    @property
    def tracking_uri(self) -> str:
        """The address of MLflow: MLFLOW_TRACKING_URI, or else the home's SQLite database."""
        return os.environ.get("MLFLOW_TRACKING_URI") or self.database_uri

    @property
    def database_uri(self) -> str:
        """The `sqlite:///` URI of the home's own MLflow database."""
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
        """The path of the home's own MLflow database, a SQLite file."""
        return self.path / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        """The folder for MLflow's artifacts, where no server keeps them."""
        return self.path / "mlflow-artifacts"

    @property
    def runs(self) -> Path:
        """The folder that holds the record and the logs of each run."""
        return self.path / "runs"

    @property
    def schedules(self) -> Path:
        """The folder that holds the files of scheduled runs."""
        return self.path / "schedules"

    @property
    def downloads(self) -> Path:
        """The folder in which downloads are kept."""
        return self.path / "downloads"
