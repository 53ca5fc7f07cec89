"""The queue for one machine's GPUs, among runs that each have a Ray of their own.

A run's tickets and its claims on GPUs are names of Linux's abstract sockets. The kernel gives a
name to one process at a time, shows it to every user, and frees it when the process dies, so there
is no file to share, to trust or to clean up. The sockets never listen.
"""

import errno
import os
import re
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

PREFIX = "attnflow-gpu"
POLL_SECONDS = 1
SOCKET_TABLE = Path("/proc/net/unix")
TICKET_NAME = re.compile(rf"@{PREFIX}/(\S+)/(\d{{1,20}})/(\d{{1,9}})/(waits|holds)$", re.MULTILINE)


class Ticket(NamedTuple):
    gpu: str  # its UUID
    arrival: int  # microseconds since the epoch
    pid: int
    state: str  # "waits" or "holds"

    @property
    def name(self) -> str:
        return "/".join(map(str, self))


class Claim(ExitStack):
    """GPUs that no other run takes until this is closed."""

    def __init__(self) -> None:
        super().__init__()
        self.gpus: list[str] = []


def claim_gpus(
    gpus: Sequence[str], least: int, most: int, arrival: float, waiting: Callable[[str], None]
) -> Claim:
    """Return once this run has from `least` to `most` of these GPUs, which are given by UUID.

    Until then it holds none, and `waiting` is told why, and may raise. A GPU for which an earlier
    run waits is left to that run, so a small run does not overtake a large one.
    """
    mine = [Ticket(gpu, round(arrival * 1e6), os.getpid(), "waits") for gpu in gpus]
    with ExitStack() as in_line:
        for ticket in mine:
            _bind(in_line, ticket.name)
        while True:
            everyone = _tickets()
            ahead = [other for other in everyone if any(_is_ahead(other, own) for own in mine)]
            wanted_by_others = {other.gpu for other in ahead}
            claim = _take([own for own in mine if own.gpu not in wanted_by_others], most)
            if len(claim.gpus) >= least:
                return claim
            claim.close()
            holders = [each for each in everyone if each.state == "holds" and each.gpu in gpus]
            waiting(_reason_to_wait(least, len(gpus), ahead, holders))
            time.sleep(POLL_SECONDS)


def _is_ahead(other: Ticket, mine: Ticket) -> bool:
    return other.gpu == mine.gpu and other.state == "waits" and other < mine


def _take(tickets: list[Ticket], most: int) -> Claim:
    claim = Claim()
    for ticket in tickets:
        if len(claim.gpus) < most and _bind(claim, ticket.gpu):
            _bind(claim, ticket._replace(state="holds").name)
            claim.gpus.append(ticket.gpu)
    return claim


def _bind(owner: ExitStack, name: str) -> bool:
    """Hold a name until `owner` is closed. Returns False if the name is taken."""
    holder = owner.enter_context(socket.socket(socket.AF_UNIX))
    try:
        holder.bind(f"\0{PREFIX}/{name}")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return False
        raise
    return True


def _tickets() -> list[Ticket]:
    names = TICKET_NAME.findall(SOCKET_TABLE.read_text(errors="replace"))
    return [Ticket(gpu, int(arrival), int(pid), state) for gpu, arrival, pid, state in names]


def _reason_to_wait(least: int, total: int, ahead: list[Ticket], holders: list[Ticket]) -> str:
    place = len({(ticket.arrival, ticket.pid) for ticket in ahead}) + 1
    reason = f"Number {place} in the queue for {least} of this machine's {total} GPU."
    if holders:
        reason += f" In use by {_processes_of(holders)}."
    if ahead:
        reason += f" Behind {_processes_of(ahead)}."
    return reason


def _processes_of(tickets: list[Ticket]) -> str:
    return ", ".join(map(_described, sorted({ticket.pid for ticket in tickets})))


def _described(pid: int) -> str:
    try:
        return f"{psutil.Process(pid).username()}'s process {pid}"
    except psutil.Error:  # it has just ended, or is hidden from this user
        return f"process {pid}"
