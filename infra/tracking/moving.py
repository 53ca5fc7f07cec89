"""Updating MLflow's database, which holds absolute paths of artifacts, after a home has moved."""

import sqlite3
from contextlib import closing, suppress
from urllib.parse import unquote

from ..home import Home

COLUMNS = {
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
    "experiments": "artifact_location",
}


def follow_move(home: Home) -> None:
    """Point the home's database at the artifacts that lie beside it. MLflow has no call for that.

    A database that has no tables yet, or that cannot be written, is left as it is.
    """
    if not home.artifacts.is_dir():
        return
    here = home.artifacts.as_uri()
    address = f"{home.database.as_uri()}?mode=rw"
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(address, timeout=20, uri=True)) as database,
        database,
    ):
        for (location,) in database.execute("select artifact_location from experiments").fetchall():
            root, _, name = (location or "").rpartition("/")
            is_ours = root.startswith("file:") and root.endswith(f"/{home.artifacts.name}")
            if is_ours and root != here and (home.artifacts / unquote(name)).is_dir():
                _replace_prefix(database, f"{root}/", f"{here}/")


def _replace_prefix(database: sqlite3.Connection, old: str, new: str) -> None:
    """Rewrite every artifact location in MLflow's tables that starts with `old`."""
    for table, column in COLUMNS.items():
        database.execute(
            f"update {table} set {column} = :new || substr({column}, length(:old) + 1) "
            f"where instr({column}, :old) = 1",
            {"old": old, "new": new},
        )
