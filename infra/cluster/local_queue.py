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
    """A run's public note that it waits for one GPU of this machine, or holds it."""

    gpu: str  # its UUID
    arrival: int  # microseconds since the epoch
    pid: int
    state: str  # "waits" or "holds"

    @property
    def name(self) -> str:
        """The ticket's fields joined by slashes, as they stand in its socket's name."""
        return "/".join(map(str, self))


class Claim(ExitStack):
    """A run's hold on some GPUs, which no other run takes until the claim is closed."""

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
    arrival_microseconds = round(arrival * 1e6)
    own_tickets = [Ticket(gpu, arrival_microseconds, os.getpid(), "waits") for gpu in gpus]
    with ExitStack() as in_line:
        for ticket in own_tickets:
            _bind(in_line, ticket.name)
        while True:
            everyone = _tickets()
            ahead = [other for other in everyone if _is_ahead(other, own_tickets)]
            wanted_by_others = {other.gpu for other in ahead}
            first_in_line = [ticket for ticket in own_tickets if ticket.gpu not in wanted_by_others]
            claim = _take(first_in_line, most)
            if len(claim.gpus) >= least:
                return claim
            claim.close()
            holders = [other for other in everyone if other.state == "holds" and other.gpu in gpus]
            waiting(_reason_to_wait(least, len(gpus), ahead, holders))
            time.sleep(POLL_SECONDS)


def _is_ahead(other: Ticket, own_tickets: list[Ticket]) -> bool:
    """Return whether another ticket waits for one of this run's GPUs, and came before it."""
    if other.state != "waits":
        return False
    return any(other.gpu == ticket.gpu and other < ticket for ticket in own_tickets)


def _take(tickets: list[Ticket], most: int) -> Claim:
    """Claim up to `most` of the tickets' GPUs that nobody holds, without waiting."""
    claim = Claim()
    for ticket in tickets:
        if len(claim.gpus) >= most:
            break
        if _bind(claim, ticket.gpu):
            _bind(claim, ticket._replace(state="holds").name)
            claim.gpus.append(ticket.gpu)
    return claim


def _bind(owner: ExitStack, name: str) -> bool:
    """Bind an abstract socket of this name until `owner` closes. Return False if it is taken."""
    holder = owner.enter_context(socket.socket(socket.AF_UNIX))
    try:
        holder.bind(f"\0{PREFIX}/{name}")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return False
        raise
    return True


def _tickets() -> list[Ticket]:
    """Return the tickets of all runs on this machine, from the kernel's table of sockets."""
    names = TICKET_NAME.findall(SOCKET_TABLE.read_text(errors="replace"))
    return [Ticket(gpu, int(arrival), int(pid), state) for gpu, arrival, pid, state in names]


def _reason_to_wait(least: int, total: int, ahead: list[Ticket], holders: list[Ticket]) -> str:
    """Return sentences that give a run's place in the GPU queue, and whom it waits for."""
    place = len({(ticket.arrival, ticket.pid) for ticket in ahead}) + 1
    reason = f"Number {place} in the queue for {least} of this machine's {total} GPU."
    if holders:
        reason += f" In use by {_processes_of(holders)}."
    if ahead:
        reason += f" Behind {_processes_of(ahead)}."
    return reason


def _processes_of(tickets: list[Ticket]) -> str:
    """Return the processes behind these tickets, described in one comma-separated string."""
    return ", ".join(map(_describe_process, sorted({ticket.pid for ticket in tickets})))


def _describe_process(pid: int) -> str:
    """Return a process's id in words, with its user's name if that can be seen."""
    try:
        return f"{psutil.Process(pid).username()}'s process {pid}"
    except psutil.Error:  # it has just ended, or is hidden from this user
        return f"process {pid}"
