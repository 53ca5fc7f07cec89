"""The variables that name a cluster, a store and the servers, kept for whoever starts a run later.

They may hold keys, so only their owner can read the file.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ...infra.storage.folder import Folder

FILE = "services.json"
PREFIXES = ("RAY_", "MLFLOW_", "AWS_", "PREFECT_API_")


def save_services(folder: Path, environment: Mapping[str, str]) -> None:
    kept = {name: value for name, value in environment.items() if name.startswith(PREFIXES)}
    Folder.at(folder).write(
        FILE, json.dumps({"format": 1, "variables": kept}).encode(), private=True
    )


def with_services(folder: Path, environment: Mapping[str, str], *, only: bool) -> dict[str, str]:
    """The environment with the saved variables: `only` them, or only those that it lacks."""
    try:
        saved: dict[str, str] = json.loads((folder / FILE).read_bytes())["variables"]
    except (FileNotFoundError, PermissionError):
        return dict(environment)
    # PREFECT_API_* stays, since the server that asks for a run is the one to report to.
    replaced = PREFIXES[:-1] if only else ()
    return saved | {name: v for name, v in environment.items() if not name.startswith(replaced)}


@contextmanager
def using_services(folder: Path) -> Iterator[None]:
    """Within this block, this process has the saved variables."""
    before = dict(os.environ)
    try:
        _become(with_services(folder, before, only=True))
        yield
    finally:
        _become(before)


def _become(environment: Mapping[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
