"""Cleaning up after a run that could not do so itself."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from ...infra import SWITCHES
from ...infra.home import Home
from ...infra.processes import end
from ...infra.servers.prefect_server import PrefectServer
from ...infra.storage.sqlite_hosts import InUseElsewhere
from ..console.terminal import Terminal
from ..records.record import FAILED, Record, all_records
from ..records.services import with_services

MARK = "ATTNFLOW_SCRATCH"  # every process that a run starts inherits it
RESERVE = "reserved-space"  # a file in the run's folder, which holds disk space back


def end_leftovers(record: Record) -> None:
    """End the processes that a run started, and delete their scratch files."""
    (record.folder / RESERVE).unlink(missing_ok=True)
    if record.process and record.scratch:
        end(record.process.session(MARK, record.scratch))
    if record.scratch:
        shutil.rmtree(record.scratch, ignore_errors=True)


def recover(home: Home, terminal: Terminal) -> None:
    """Settle every run of this machine whose processes have died, and tidy up after it."""
    if not os.access(home.path, os.W_OK):
        return
    for record in all_records(home):
        if not record.settled and record.owner.is_here and not record.is_alive:
            terminal.say((f"Cleaning up after {record.name}, which was killed.", "dim"))
            end_leftovers(record)
            with suppress(InUseElsewhere):  # A later command tells MLflow and Prefect.
                settle(Record.load(record.folder), "Its process was killed.", terminal)
    PrefectServer(home).release()


def settle(record: Record, cause: str, terminal: Terminal) -> None:
    """Tell the record, MLflow and Prefect that a run whose processes are gone has ended."""
    if record.state == "running":
        record.end("crashed", cause, FAILED)
    with suppress(OSError):
        record.save()
    if record.flow_run_id:  # A process of its own tells them, with the servers that the run had.
        environment = SWITCHES | with_services(record.folder, os.environ, only=True)
        server = PrefectServer(Home(record.home))
        with server.use(environment.get("PREFECT_API_URL")) as prefect:
            command = [sys.executable, "-P", "-m", __name__, str(record.folder)]
            told = subprocess.run(
                command, env=environment | prefect, capture_output=True, text=True
            )
        if told.returncode:
            reason = "".join(told.stderr.splitlines()[-1:])
            terminal.warn(f"MLflow or Prefect may still show {record.name} as running: {reason}")
    record.settled = True
    with suppress(OSError):
        record.save()
        record.share()


def _tell_the_engines(record: Record) -> None:
    """End the run in Prefect and in MLflow with the state that its record has."""
    from prefect.states import Cancelled, Completed, Crashed, Failed

    from ...infra.prefect_api import end_flow_run
    from ...infra.tracking.client import connect, is_active
    from ..orchestration.events import announce
    from .tracking import STATUS

    try:
        PrefectServer(Home(record.home)).wait(os.environ["PREFECT_API_URL"])
        states = {"stopped": Cancelled, "finished": Completed, "failed": Failed}
        make_state = states.get(record.state, Crashed)
        end_flow_run(UUID(record.flow_run_id), make_state(message=record.cause))
        announce(record)
    finally:
        if record.run_id:
            client = connect(Home(record.home))
            if is_active(client, record.run_id):
                client.set_tag(record.run_id, "cause", record.cause or "")
                client.set_terminated(record.run_id, STATUS[record.state])


if __name__ == "__main__":
    _tell_the_engines(Record.load(Path(sys.argv[1])))
