"""Processes, known by id and start time, so that a reused id is never taken for one of ours."""

import gc
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@cache
def _kernel_id() -> str:
    """Return an id of this boot of this machine, and of the container in it, or "" if unknown.

    The id does not depend on what the host is called.
    """
    with suppress(OSError):  # Only Linux has these files.
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return ""


class Process(NamedTuple):
    """The identity of a process: its host, its id and when it started."""

    host: str
    pid: int
    started: float  # with `kernel`, seconds after the boot, which no setting of the clock moves
    kernel: str = ""

    @classmethod
    def current(cls) -> "Process":
        """Return the identity of the calling process."""
        return cls.of(os.getpid())

    @classmethod
    def of(cls, pid: int) -> "Process":
        """Return the identity of the local process that has this id now."""
        kernel = _kernel_id()
        started = _start_time(pid, since_boot=bool(kernel))
        return cls(socket.gethostname(), pid, started, kernel)

    @property
    def is_here(self) -> bool:
        """Whether the process was started on this machine, perhaps before its last boot."""
        if self.kernel and self.kernel == _kernel_id():
            return True
        return self.host == socket.gethostname()

    def alive(self) -> bool:
        """Return whether this very process is still running, on this machine."""
        with suppress(psutil.NoSuchProcess):
            started = _start_time(self.pid, since_boot=bool(self.kernel))
            same_start = abs(started - self.started) < 2
            here = self.kernel == _kernel_id() if self.kernel else self.is_here
            return here and same_start and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False

    def descendants(self) -> list["Process"]:
        """Return the children of the process, their children and so on, if it is still alive."""
        if not self.alive():
            return []
        descendants = []
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    descendants.append(Process.of(child.pid))
        return descendants

    def session(self, variable: str, value: str) -> list["Process"]:
        """Return the processes, but for the caller, of the session that this process leads or led.

        A dead leader's id may be used again, so each must also have inherited the environment
        variable with this value.
        """
        if not self.is_here:
            return []
        members = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                in_session = os.getsid(pid) == self.pid and pid != os.getpid()
                if in_session and psutil.Process(pid).environ().get(variable) == value:
                    members.append(Process.of(pid))
        return members

    def send(self, number: int) -> None:
        """Send the signal of this number to the process, if it is still running here."""
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if self.alive():
                psutil.Process(self.pid).send_signal(number)

    def wait(self, seconds: float) -> None:
        """Wait until the process has ended, for at most this many seconds."""
        deadline = time.monotonic() + seconds
        while self.alive() and time.monotonic() < deadline:
            time.sleep(0.02)


def _start_time(pid: int, since_boot: bool) -> float:
    """Return when a process started, in seconds since the boot or else since the epoch."""
    origin = psutil.boot_time() if since_boot else 0.0
    return round(psutil.Process(pid).create_time() - origin, 2)


def end(processes: Iterable[Process]) -> None:
    """Kill these processes and all their descendants, and wait for them to be gone."""
    doomed: set[Process] = set()
    for process in processes:
        doomed.add(process)
        doomed.update(process.descendants())
    for process in doomed:
        process.send(signal.SIGKILL)
    for process in doomed:
        process.wait(5)


@contextmanager
def shielded(signals: Iterable[int] = (signal.SIGTERM,)) -> Iterator[None]:
    """Block these signals within the block, so that processes started in it inherit the block.

    A batch system signals every process of a job at once. The engines must outlive that for long
    enough to save a checkpoint; we end them ourselves afterwards.
    """
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def catching_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Call `handle` with the signal's number on SIGINT, SIGTERM or SIGHUP within the block.

    An ignored SIGHUP, as under nohup, stays ignored. Off the main thread, this does nothing.
    """
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        previous_handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    if previous_handlers.get(signal.SIGHUP) == signal.SIG_IGN:
        del previous_handlers[signal.SIGHUP]
    for number in previous_handlers:
        signal.signal(number, lambda received, _: handle(received))
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` in a background thread at this interval, for as long as the block runs.

    An OSError, as from failing storage, is only logged, since there is a next time.
    """
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            try:
                action()
            except OSError as error:
                logging.getLogger(__name__).warning("%s", error)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def collect_rarely() -> None:
    """Make Python's garbage collector run rarely in this process.

    At its usual rate, it slows the import of an engine markedly.
    """
    gc.set_threshold(200_000, 20, 100)


def free_port(preferred: int = 0) -> int:
    """Return a free port on the loopback address: the preferred one, unless it is taken."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
