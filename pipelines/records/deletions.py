"""Freeing what is left of the runs and versions that people have deleted in MLflow.

Each run is looked up in the MLflow that it logged to. Only what that shows as deleted is freed: a
run that it does not know, or that is running, keeps everything.
"""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ... import RunError
from ...data.sources.address import without_secrets
from ...infra.home import Home
from ...infra.servers.prefect_history import erase_flow_runs
from ...infra.servers.prefect_server import PrefectServer
from ...infra.storage.folder import Folder
from ...infra.storage.lease import lease
from ...infra.storage.sqlite_hosts import sqlite_file
from .record import Record, all_records
from .services import FILE as SERVICES
from .services import using_services, with_services

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from ...infra.tracking.deleted import Deletions

RECORD_FILES = ("run.json", SERVICES)
WHICH_MLFLOW = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_WORKSPACE")


@dataclass
class Deleted:
    """What has been deleted in MLflow, among the runs of one home."""

    runs: set[str] = field(default_factory=set)
    unregistered: set[str] = field(default_factory=set)  # the runs whose version is gone
    files: dict[str, dict[str, int]] = field(default_factory=dict)  # MLflow's, with sizes, by run
    unknown: set[str] = field(default_factory=set)  # the runs that their MLflow does not have

    def sizes(self, home: Home) -> dict[str, int]:
        """Return the bytes to be freed outside the store, by folder or artifact location."""
        sizes = {place: size for files in self.files.values() for place, size in files.items()}
        for name in sorted(self.runs):
            files = Folder.at(home.runs / name).files()
            if size := sum(info.size for file, info in files.items() if file not in RECORD_FILES):
                sizes[str(home.runs / name)] = size
        return sizes

    def within(self, agreed: "Deleted") -> "Deleted":
        """Return the part of this that is also in an earlier finding, which the user has seen."""
        files = {
            name: {place: size for place, size in files.items() if place in agreed.files[name]}
            for name, files in self.files.items()
            if name in agreed.files
        }
        return Deleted(self.runs & agreed.runs, self.unregistered & agreed.unregistered, files)


def find_deleted(home: Home, given_up: Collection[str], warn: Callable[[str], None]) -> Deleted:
    """Ask MLflow what has been deleted. A run that it does not know counts if it is `given_up`."""
    deleted = Deleted()
    for records in _by_tracking_server(all_records(home)):
        from ...infra.tracking.deleted import Deletions

        try:
            with _connected(home, records[0]) as client:
                deletions = Deletions(client)
                for record in records:
                    _look_up(record, deletions, record.name in given_up, deleted)
        except (RunError, ConnectionError) as error:
            warn(f"What was deleted in MLflow is not freed. {without_secrets(str(error))}")
    return deleted


def _look_up(record: Record, deletions: "Deletions", is_given_up: bool, deleted: Deleted) -> None:
    """Add to `deleted` whatever is deleted of one run."""
    from ...infra.tracking.deleted import is_deleted, size_of

    run = deletions.run(str(record.run_id))
    if run is None and not is_given_up:
        deleted.unknown.add(record.name)
        return
    sizes: dict[str, int] = {}
    for logged in [run, *deletions.replaced_runs(run, record.name)] if run else []:
        places = deletions.unneeded_files(logged, record.recipe["name"])
        sizes |= {place: size for place in places if (size := size_of(place))}
    if sizes:
        deleted.files[record.name] = sizes
    if record.registered and not deletions.is_registered(record.registered, run):
        deleted.unregistered.add(record.name)
    if run is None or is_deleted(run):
        deleted.runs.add(record.name)


def release_claims(home: Home, deleted: Deleted) -> None:
    """Note in the runs' records what is deleted, so that they need it no more in the store."""
    for record in all_records(home):
        if record.name in deleted.unregistered:
            record.registered = None
        if record.name in deleted.runs:
            record.state = "abandoned"
            record.cause = None  # This, the samples and the table may quote text.
            record.samples = []
            record.variants = []
        if record.name in deleted.runs | deleted.unregistered:
            record.save()
            record.share()


def erase(home: Home, deleted: Deleted) -> None:
    """Delete what MLflow, Prefect and the home hold of deleted runs and versions.

    The records go last, so that a `gc` which is interrupted can be repeated.
    """
    records = all_records(home)
    concerned = [record for record in records if record.name in {*deleted.runs, *deleted.files}]
    for group in _by_tracking_server(concerned):
        with _connected(home, group[0]) as client:
            _erase_in_mlflow(home, client, group, deleted)
    erased = [record for record in records if record.name in deleted.runs]
    flow_runs = [record.flow_run_id for record in erased if record.flow_run_id]
    erase_flow_runs(PrefectServer(home).database, flow_runs)

    gone = {record.name for record in erased if not record.registered}
    gone -= {record.sweep for record in records if record.name not in gone}  # Its runs read it.
    for record in erased:
        for name in set(Folder.at(record.folder).files()) - set(RECORD_FILES):
            (record.folder / name).unlink()
        for entry in record.uses:
            _delete_partial_download(home, entry)
        if record.name in gone:
            (record.store() / "runs").remove(f"{record.name}.json")
            shutil.rmtree(record.folder)


def _erase_in_mlflow(
    home: Home, client: "MlflowClient", records: list[Record], deleted: Deleted
) -> None:
    """Delete the unneeded files of these runs, after recording each rollback that they prove."""
    from ...infra.tracking.deleted import Deletions, delete_files, erase_messages
    from ...infra.tracking.registry import Registry
    from ...infra.tracking.rollbacks import record_rollbacks

    deletions = Deletions(client)
    recorded = set()
    run_ids: list[str] = []
    for record in records:
        name = record.recipe["name"]
        if name not in recorded:
            recorded.add(name)
            with lease(record.store() / "leases" / f"registry-{name}", lambda _holder: None):
                record_rollbacks(Registry(client, name))
        for location in deleted.files.get(record.name, ()):
            delete_files(client, location)
        if run := deletions.run(str(record.run_id)):
            run_ids += [other.info.run_id for other in deletions.replaced_runs(run, record.name)]
        if record.name in deleted.runs:
            run_ids.append(str(record.run_id))
    if run_ids and (database := sqlite_file(home.tracking_uri)):
        erase_messages(database, run_ids)


def _delete_partial_download(home: Home, entry: str) -> None:
    """Delete what an unfinished download for this entry of the store has left in the home."""
    stage, _, key = entry.partition("/")
    others = (run for run in all_records(home) if run.state != "abandoned")
    partial_files = list(home.downloads.glob(f"*{key}*")) if stage == "download" else []
    if partial_files and not any(entry in run.uses for run in others):
        for file in partial_files:
            file.unlink()


def _by_tracking_server(records: list[Record]) -> list[list[Record]]:
    """Group the runs that have ended by the MLflow and the registry that they logged to."""
    groups = defaultdict(list)
    for record in records:
        if record.run_id and record.state != "running" and not record.is_alive:
            variables = with_services(record.folder, os.environ, only=True)
            groups[tuple(variables.get(name) for name in WHICH_MLFLOW)].append(record)
    return [group[::-1] for group in groups.values()]  # The newest has the freshest token.


@contextmanager
def _connected(home: Home, record: Record) -> Iterator["MlflowClient"]:
    """Yield a client of the MLflow that a run logged to. Its errors in the block become ours."""
    from ...infra.tracking.client import pointing_at
    from ...infra.tracking.errors import plain_errors

    # isort: split
    from mlflow import MlflowClient

    with using_services(record.folder), plain_errors():
        database = sqlite_file(home.tracking_uri)
        if database and not database.exists():
            raise RunError(f"MLflow's database {database} does not exist.")
        with pointing_at(home):
            yield MlflowClient()
