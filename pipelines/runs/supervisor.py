"""Starts the flow in a process of its own, and sees to it that the run ends tidily.

Ray, Prefect and MLflow change the environment, take over signals, print from native code, and may
end their process without warning. In a child, none of that reaches the user's terminal or program.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from ...infra.home import Home
from ...infra.processes import catching_signals
from ...infra.servers import PrefectServer
from ..terminal import Terminal
from .record import STOPPED, Record
from .recovery import end_leftovers, settle

TERMINAL_FD = "ATTNFLOW_TERMINAL_FD"
FLOW_ENVIRONMENT = {
    "PREFECT_CLIENT_MAX_RETRIES": "8",  # with its back-off, minutes: it outlasts a server's restart
    "PREFECT_LOGGING_COLORS": "false",
    "PYTHONUNBUFFERED": "1",
}


def terminal_of_child() -> Terminal:
    """The child's own output goes to the log. What is meant for people takes this way."""
    descriptor = os.environ.pop(TERMINAL_FD, None)
    return Terminal(os.fdopen(int(descriptor), "w", errors="replace") if descriptor else None)


def divert_output(record: Record) -> Terminal:
    """The same arrangement for a deployed run, whose process Prefect has started."""
    terminal = Terminal(os.fdopen(os.dup(2), "w", errors="replace"))
    terminal.say((record.name, "bold"))
    with record.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    return terminal


def supervise(record: Record, terminal: Terminal) -> Record:
    """Run the flow for a saved record, and return the record as the run left it."""
    signals: list[float] = []
    with (
        catching_signals(lambda number: signals.append(time.monotonic())),
        PrefectServer(Home(record.home)).use() as prefect,
    ):
        child = _start(record, prefect)
        try:
            _wait(child, signals, terminal)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)  # its own group, with what it did not yet list
            status = child.wait()
            end_leftovers(record)
        record = Record.load(record.folder)
        if record.state == "running" and signals:
            record.end("stopped", "Stopped by a signal.", STOPPED)
        if status == 0 and record.state != "running":
            record.settled = True
            record.save()
        else:
            settle(record, _cause_of_death(record, status), terminal)
    return record


def _start(record: Record, prefect: dict[str, str]) -> "subprocess.Popen[bytes]":
    terminal = os.dup(2)
    try:
        with record.log.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.child", str(record.folder)],
                env={**FLOW_ENVIRONMENT, **os.environ, **prefect, TERMINAL_FD: str(terminal)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[terminal],
                start_new_session=True,
            )
    finally:
        os.close(terminal)


def _wait(child: "subprocess.Popen[bytes]", signals: list[float], terminal: Terminal) -> None:
    """Pass the first signal on. Give up at another, unless it came in the same breath."""
    while child.poll() is None and not signals:
        time.sleep(0.05)
    if child.poll() is None:
        child.terminate()
        terminal.say("Saving and stopping. Press Ctrl-C again to quit at once.")
    while child.poll() is None and signals[-1] - signals[0] < 1:
        time.sleep(0.05)


def _cause_of_death(record: Record, status: int) -> str:
    if status < 0:
        return f"The flow's process was ended by {signal.Signals(-status).name}."
    lines = record.log.read_text(errors="replace").strip().splitlines()
    return f"The flow's process ended with status {status}. {''.join(lines[-1:])[-400:]}"
