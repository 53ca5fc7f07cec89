"""The one way to start a run: its flow gets a process of its own, in a session of its own.

Prefect's runner kills a flow 30 s after Cancel, and a checkpoint may take longer. Ray, Prefect and
MLflow also change the environment, take over signals and print from native code. None of that
reaches the program that starts the run, and if that is killed, the run still saves.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from ...infra import SWITCHES
from ...infra.home import Home
from ...infra.processes import STOP_SIGNALS, Process, catching_signals, shielded
from ...infra.servers.prefect_server import PrefectServer
from ...infra.storage.sqlite_hosts import one_host, sqlite_file
from ..checks.preflight import check_servers, check_store
from ..console.terminal import Terminal
from ..records.record import STOPPED, Record
from ..records.services import save_services, with_services
from .recovery import MARK, end_leftovers, recover, settle

FLOW_ENVIRONMENT = SWITCHES | {
    "PREFECT_CLIENT_MAX_RETRIES": "8",  # with its back-off, minutes: it outlasts a server's restart
    "PREFECT_LOGGING_COLORS": "false",
    "PYTHONUNBUFFERED": "1",
    "SPT_NOENV": "1",  # or Ray's process titles would overwrite the mark
}


class Received(NamedTuple):
    """A signal that this process has received, and when."""

    number: int
    time: float


Signals = list[Received]


@contextmanager
def listening() -> Iterator[Signals]:
    """Catch the stop signals within the block, and yield the list that they are added to."""
    signals: Signals = []
    with catching_signals(lambda number: signals.append(Received(number, time.monotonic()))):
        yield signals


def launch(
    record: Record, signals: Signals | None = None, environment: Mapping[str, str] = os.environ
) -> Record:
    """Make an attempt at a run, and return its record as that left it.

    An attempt that does not get as far as one that had finished leaves that one on record.
    Signals stop it. Within a user's flow they stay that flow's, whose cancellation stops it.
    """
    home = Home(record.home)
    terminal = Terminal()
    server = PrefectServer(home)
    environment = with_services(record.folder, environment, only=record.starter == "dispatcher")
    caller_settings = _join_calling_flow(record)
    environment |= caller_settings
    home.create()
    url = environment.get("PREFECT_API_URL")
    server_is_own = server.is_at(url)
    services = {  # The home's own server need not be running yet, and may get another address.
        name: value
        for name, value in environment.items()
        if not (server_is_own and name.startswith("PREFECT_API_"))
    }
    if record.starter == "command":  # The flow checks these too, but takes seconds to start.
        check_servers(services)
        if record.attempt == 1:
            check_store(record.store())
    tracking_uri = environment.get("MLFLOW_TRACKING_URI") or home.database_uri
    with ExitStack() as stack:
        # Before the record is saved, so that a run which is refused leaves none.
        stack.enter_context(one_host(sqlite_file(tracking_uri), writes=False))
        stack.enter_context(one_host(server.database if server_is_own else None, writes=False))
        before = Record.load(record.folder) if record.attempt > 1 else None
        record.save()
        save_services(record.folder, services)
        terminal.say((record.name, "bold"), (f"  {record.recipe['description']}".rstrip(), "dim"))
        if signals is None:
            signals = [] if caller_settings else stack.enter_context(listening())
        # Not under TMPDIR, which may be long: Ray's sockets have 107 bytes for their whole path.
        record.scratch = tempfile.mkdtemp(prefix="attnflow-", dir="/tmp")
        record.save()
        recover(home, terminal)
        child = _start(record, environment | stack.enter_context(server.use(url)))
        try:
            record.process = Process.of(child.pid)
            if server_is_own:  # The flow's process may outlive this one.
                stack.callback(server.release, record.process)
                server.add_user(record.process)
            _wait(child, signals, terminal)
        except BaseException as error:  # The caller's own handler of a signal has raised it.
            number: int = signal.SIGINT if isinstance(error, KeyboardInterrupt) else signal.SIGTERM
            signals = [Received(number, 0.0)]
            _wait(child, signals, terminal)
            raise
        finally:
            record = _tidy_up(record, child, bool(signals), terminal)
            if before and record.undoes(before):
                settle(before, "", terminal)
    return record


def _join_calling_flow(record: Record) -> dict[str, str]:
    """Note in the record which Prefect flow is calling, and return its settings as variables.

    They may come from a profile. Outside a flow, the result is empty.
    """
    contexts = sys.modules.get("prefect.context")
    if not contexts:
        return {}
    flow = contexts.FlowRunContext.get()
    task = contexts.TaskRunContext.get()
    if not (flow and flow.flow_run):
        return {}
    from prefect.runtime import flow_run
    from prefect.settings import get_current_settings

    if record.starter == "command":
        record.callers = list(dict.fromkeys([str(flow.flow_run.id), flow_run.root_flow_run_id]))
        record.calling_task = str(task.task_run.id) if task else None
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    return settings | {"PREFECT_API_URL": str(flow.client.api_url).rstrip("/")}


def _start(record: Record, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    """Start the flow's process in a session of its own, with its output going to the run's log."""
    inherited = {
        name: value for name, value in environment.items() if not name.startswith("PREFECT__")
    }
    module = f"{__package__.removesuffix('.runs')}.cli.flow_process"
    with os.fdopen(os.dup(2)) as terminal, record.log.open("ab") as log, shielded(STOP_SIGNALS):
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(record.folder), str(terminal.fileno())],
            env={**FLOW_ENVIRONMENT, **inherited, MARK: str(record.scratch)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[terminal.fileno()],
            start_new_session=True,
        )


def _wait(child: "subprocess.Popen[bytes]", signals: Signals, terminal: Terminal) -> None:
    """Wait for the flow's process to end, and pass the first signal on to it.

    Another signal ends the wait, unless it came within a second of the first.
    """
    while child.poll() is None and not signals:
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.2)
    if child.poll() is None:
        child.send_signal(signals[0].number)
        terminal.say("Saving and stopping. Press Ctrl-C again to quit at once.")
    while child.poll() is None and signals[-1].time - signals[0].time < 1:
        time.sleep(0.05)


def _tidy_up(
    launched: Record, child: "subprocess.Popen[bytes]", signalled: bool, terminal: Terminal
) -> Record:
    """Kill what is left of a run's processes, and return its record, settled as it ended."""
    child.kill()
    status = child.wait()
    end_leftovers(launched)
    record = Record.load(launched.folder)
    if record.state == "running" and signalled:
        record.end("stopped", "Stopped at once. The last checkpoint is saved.", STOPPED)
    if status == 0 and record.state != "running":
        record.settled = True
        record.save()
        return record
    last_line = "".join(record.log.read_text(errors="replace").strip().splitlines()[-1:])[-400:]
    if status < 0:
        cause = f"The flow's process was ended by {signal.Signals(-status).name}."
    else:
        cause = f"The flow's process failed. {last_line}"
    settle(record, cause, terminal)
    return record
