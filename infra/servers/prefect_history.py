"""Erasing flow runs from a home's own Prefect database, whether or not its server is running.

Prefect's own call needs the server, and leaves a run's events, which repeat its messages.
"""

import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from ..storage.erasing import compact
from ..storage.sqlite_hosts import one_host

EVENTS = "select id from events where instr(resource_id || related_resource_ids || payload, :id)"
STATEMENTS = (
    f"delete from event_resources where event_id in ({EVENTS})",
    f"delete from events where id in ({EVENTS})",
    "delete from log where flow_run_id = :id",
    "delete from artifact where flow_run_id = :id",
    "delete from flow_run where id = :id",  # and with it, its states and its task runs
)


def erase_flow_runs(database: Path, flow_run_ids: Collection[str]) -> None:
    """Erase these flow runs with their logs, artifacts and events, if the database exists."""
    if not (flow_run_ids and database.exists()):
        return
    with one_host(database), closing(sqlite3.connect(database, timeout=60)) as connection:
        connection.execute("pragma foreign_keys = on")
        with connection:
            for statement in STATEMENTS:
                connection.executemany(statement, [{"id": each} for each in flow_run_ids])
        compact(connection)
