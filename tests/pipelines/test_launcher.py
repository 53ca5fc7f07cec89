"""How the launcher waits for a flow's process and tidies up, with small programs in its place."""

import io
import os
import signal
import subprocess
import sys

import pytest
from commands import wait_until

from attnflow.infra.home import Home
from attnflow.infra.processes import Process
from attnflow.pipelines.console.terminal import Terminal
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import FAILED, STOPPED, Record, StageRecord
from attnflow.pipelines.runs.launcher import Received, _tidy_up, _wait, listening
from attnflow.pipelines.runs.recovery import MARK, recover

SAVES = "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), sys.exit(0)))"
IGNORES = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
HAS_A_WORKER = "print(subprocess.Popen(['sleep', '60']).pid, flush=True)"


@pytest.fixture
def record(tmp_path):
    (home := Home(tmp_path / "home")).create()
    (scratch := tmp_path / "scratch").mkdir()
    fields = {"scratch": str(scratch), "stages": {"train": StageRecord()}}
    return Record.new(home, load_recipe("demo"), **fields)


@pytest.fixture
def terminal():
    return Terminal(io.StringIO())


@pytest.fixture
def start(record):
    """Starts a program as the run's process, and returns once it has run this code."""
    children = []

    def start(code="pass", then="time.sleep(60)"):
        record.save()
        program = (
            f"import signal, subprocess, sys, time\n{code}\nprint('ready', flush=True)\n{then}"
        )
        with record.log.open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, "-S", "-c", program],
                env=os.environ | {MARK: record.scratch},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        children.append(child)
        record.process = Process.of(child.pid)
        record.save()
        wait_until(lambda: "ready" in record.log.read_text(), 30, every=0.02)
        return child

    yield start
    for child in children:
        child.kill()
        child.wait()


def test_a_signal_is_noted_and_does_not_end_the_launcher():
    with listening() as signals:
        signal.raise_signal(signal.SIGTERM)
    assert [received.number for received in signals] == [signal.SIGTERM]


def test_two_signals_at_once_are_passed_on_as_one_and_the_flow_may_save(start, terminal):
    child = start(SAVES)
    _wait(child, [Received(signal.SIGTERM, 5.0), Received(signal.SIGTERM, 5.1)], terminal)
    assert child.poll() == 0 and "Saving and stopping" in terminal.console.file.getvalue()


def test_a_later_signal_stops_the_run_at_once(record, start, terminal):
    child = start(IGNORES)
    _wait(child, [Received(signal.SIGTERM, 5.0), Received(signal.SIGTERM, 7.0)], terminal)
    assert child.poll() is None
    ended = _tidy_up(record, child, True, terminal)
    assert (ended.state, ended.exit_status, ended.settled) == ("stopped", STOPPED, True)
    assert ended.stages["train"].state == "stopped" and child.poll() == -signal.SIGKILL


def test_a_flow_that_dies_is_recorded_as_crashed_with_its_last_line(record, start, terminal):
    child = start(then="raise MemoryError('none left')")
    _wait(child, [], terminal)
    _tidy_up(record, child, False, terminal)
    stored = Record.load(record.folder)
    assert (stored.state, stored.exit_status, stored.settled) == ("crashed", FAILED, True)
    assert stored.cause == "The flow's process failed. MemoryError: none left"


def test_a_killed_flow_leaves_no_worker_and_no_scratch_folder(record, start, terminal, tmp_path):
    child = start(HAS_A_WORKER)
    worker = Process.of(int(record.log.read_text().split()[0]))
    child.kill()
    _wait(child, [], terminal)
    ended = _tidy_up(record, child, False, terminal)
    assert ended.cause == "The flow's process was ended by SIGKILL."
    assert not worker.alive() and not (tmp_path / "scratch").exists()


def test_a_later_command_settles_a_run_only_once_its_processes_are_dead(record, start, terminal):
    child = start()
    record.owner = record.process
    record.save()
    recover(Home(record.home), terminal)
    assert Record.load(record.folder).state == "running"
    child.kill()
    child.wait()
    recover(Home(record.home), terminal)
    stored = Record.load(record.folder)
    assert (stored.state, stored.settled) == ("crashed", True)
    assert stored.cause == "Its process was killed."
