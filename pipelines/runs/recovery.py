"""Cleaning up after a run that could not do so itself."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

import psutil

from ...infra.home import Home
from ...infra.processes import Process, end, repeating
from ...infra.servers import PrefectServer
from ...infra.storage.folder import Folder
from ..terminal import Terminal
from .record import FAILED, Record, all_records

TRAIL, RESERVE = "processes.json", "reserved-space"
MLFLOW_STATUS = {
    "finished": "FINISHED",
    "failed": "FAILED",
    "stopped": "KILLED",
    "crashed": "KILLED",
}


@contextmanager
def leaving_a_trail(record: Record) -> Iterator[Path]:
    """Keep a list of this process and all that it starts, and give them a scratch folder."""
    # Not under TMPDIR, which may be long: Ray's sockets have 107 bytes for their whole path.
    scratch = Path(tempfile.mkdtemp(prefix="attnflow-", dir="/tmp"))
    me, known, pids = Process.current(), set[Process](), list[int]()

    def write() -> None:
        nonlocal known, pids
        if pids == (pids := psutil.pids()):  # far cheaper than tracing everyone's parents
            return
        now = {me, *me.descendants(), *filter(Process.alive, known)}
        if now != known:
            trail = {"scratch": str(scratch), "processes": list(now)}
            Folder.at(record.folder).write(TRAIL, json.dumps(trail).encode(), durable=False)
            known = now

    write()
    try:
        with repeating(write, 0.5):
            yield scratch
    finally:
        if record.owner == me:  # a deployed run has no supervisor to do this
            end_leftovers(record)
            record.settled = True
            record.save()


def end_leftovers(record: Record) -> None:
    """End the processes that a run started, and delete their scratch files."""
    (record.folder / RESERVE).unlink(missing_ok=True)
    with suppress(FileNotFoundError, json.JSONDecodeError):
        trail = json.loads((record.folder / TRAIL).read_bytes())
        processes = [Process(*each) for each in trail["processes"]]
        end(process for process in processes if process.pid != os.getpid())
        shutil.rmtree(trail["scratch"], ignore_errors=True)
        (record.folder / TRAIL).unlink()


def recover(home: Home, terminal: Terminal) -> None:
    """Settle every run of this machine whose command has died."""
    for record in all_records(home):
        if not record.settled and record.owner.is_here and not record.owner.alive():
            terminal.say((f"Cleaning up after {record.name}, which was killed.", "dim"))
            end_leftovers(record)
            settle(Record.load(record.folder), "Its process was killed.", terminal)
    PrefectServer(home).release()


def settle(record: Record, cause: str, terminal: Terminal) -> None:
    """Tell the record, MLflow and Prefect that a run whose processes are gone has ended."""
    if record.state == "running":
        record.end("crashed", cause, FAILED)
    for engine, correct in (("MLflow", _correct_mlflow), ("Prefect", _correct_prefect)):
        try:
            correct(record)
        except Exception as error:
            terminal.warn(f"{engine} may still show {record.name} as running: {error}")
    record.settled = True
    with suppress(OSError):
        record.save()
        record.share()


def _correct_mlflow(record: Record) -> None:
    if record.run_id:
        from ...infra.tracking.client import connect, pointing_at

        with pointing_at(Home(record.home)):
            client = connect(Home(record.home))
        client.set_tag(record.run_id, "cause", record.cause or "")
        client.set_terminated(record.run_id, MLFLOW_STATUS[record.state])


def _correct_prefect(record: Record) -> None:
    if record.flow_run_id:
        server = PrefectServer(Home(record.home))
        with server.use() as environment:
            os.environ.setdefault("PREFECT_HOME", str(server.folder))
            from ...infra.prefect_api import mark_crashed

            server.wait(url := environment["PREFECT_API_URL"])
            mark_crashed(url, UUID(record.flow_run_id), record.cause or "")
