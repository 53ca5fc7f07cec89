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
    """Tells one boot of one machine, and within it one container, whatever the host is called."""
    with suppress(OSError):  # only Linux has these
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return ""


class Process(NamedTuple):
    host: str
    pid: int
    started: float  # with `kernel`, seconds after the boot, which no setting of the clock moves
    kernel: str = ""

    @classmethod
    def current(cls) -> "Process":
        return cls.of(os.getpid())

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(socket.gethostname(), pid, _start_of(pid, bool(_kernel_id())), _kernel_id())

    @property
    def is_here(self) -> bool:
        """Whether this machine has started it, perhaps before its last boot."""
        return (
            bool(self.kernel and self.kernel == _kernel_id()) or self.host == socket.gethostname()
        )

    def alive(self) -> bool:
        """Whether it is running on this machine."""
        with suppress(psutil.NoSuchProcess):
            same = abs(_start_of(self.pid, bool(self.kernel)) - self.started) < 2
            here = self.kernel == _kernel_id() if self.kernel else self.is_here
            return here and same and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False

    def descendants(self) -> list["Process"]:
        found = []
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.pid).children(recursive=True) if self.alive() else []:
                with suppress(psutil.NoSuchProcess):
                    found.append(Process.of(child.pid))
        return found

    def session(self, variable: str, value: str) -> list["Process"]:
        """This session leader, and all that it started, even if it is gone.

        A dead leader's id may be used again, so each must also have inherited this variable.
        """
        found = []
        for pid in psutil.pids() if self.is_here else []:
            with suppress(OSError, psutil.Error):
                ours = os.getsid(pid) == self.pid and pid != os.getpid()
                if ours and psutil.Process(pid).environ().get(variable) == value:
                    found.append(Process.of(pid))
        return found

    def send(self, number: int) -> None:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if self.alive():
                psutil.Process(self.pid).send_signal(number)

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.alive() and time.monotonic() < deadline:
            time.sleep(0.02)


def _start_of(pid: int, since_boot: bool) -> float:
    return round(-psutil.boot_time() * since_boot + psutil.Process(pid).create_time(), 2)


def end(processes: Iterable[Process]) -> None:
    """Kill these processes and all that they started."""
    doomed = {each for process in processes for each in (process, *process.descendants())}
    for process in doomed:
        process.send(signal.SIGKILL)
    for process in doomed:
        process.wait(5)


@contextmanager
def shielded(signals: Iterable[int] = (signal.SIGTERM,)) -> Iterator[None]:
    """Processes started in this block, and theirs, begin with these signals blocked.

    A batch system signals every process of a job at once. The engines must outlive that for long
    enough to save a checkpoint; we end them ourselves afterwards.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def catching_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Call `handle` on a request to stop. One that is ignored, as under nohup, stays ignored."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS if on_main_thread}
    if before.get(signal.SIGHUP) == signal.SIG_IGN:
        del before[signal.SIGHUP]
    for number in before:
        signal.signal(number, lambda received, _: handle(received))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` in the background every so often. If storage fails it, there is a next time."""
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
    """At its usual rate, Python's garbage collection slows the import of an engine markedly."""
    gc.set_threshold(200_000, 20, 100)


def free_port(preferred: int = 0) -> int:
    """A port on the loopback address: the preferred one, unless it is taken."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
