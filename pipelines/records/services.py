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
    """Save the variables for Ray, MLflow, S3 and Prefect in a private file in this folder."""
    kept = {name: value for name, value in environment.items() if name.startswith(PREFIXES)}
    Folder.at(folder).write(
        FILE, json.dumps({"format": 1, "variables": kept}).encode(), private=True
    )


def with_services(folder: Path, environment: Mapping[str, str], *, only: bool) -> dict[str, str]:
    """Return the environment with the service variables that were saved in this folder.

    With `only`, they replace all that it has for those services. Otherwise they fill its gaps.
    """
    try:
        saved: dict[str, str] = json.loads((folder / FILE).read_bytes())["variables"]
    except (FileNotFoundError, PermissionError):
        return dict(environment)
    # PREFECT_API_* stays, since the server that asks for a run is the one to report to.
    replaced = PREFIXES[:-1] if only else ()
    kept = {name: value for name, value in environment.items() if not name.startswith(replaced)}
    return saved | kept


@contextmanager
def using_services(folder: Path) -> Iterator[None]:
    """Give this process the service variables that were saved in a folder, within the block."""
    before = dict(os.environ)
    try:
        _replace_environment(with_services(folder, before, only=True))
        yield
    finally:
        _replace_environment(before)


def _replace_environment(environment: Mapping[str, str]) -> None:
    """Make this process's environment exactly the given one."""
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
