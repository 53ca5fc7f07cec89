"""Leases: locks with one holder at a time, among all the processes that share a store.

A contender writes its claim and then looks for others; if there are any, it withdraws and tries
again. That needs no lock from the storage, only that a write is seen at once, as on S3 and disks.
A lease saves work and is not needed for safety: attempts never share files.
"""

import json
import random
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..processes import Process, repeating
from .folder import Folder

RENEW_SECONDS = 10
EXPIRY_SECONDS = 90  # for a holder on another machine; a dead one on this machine is seen at once


@contextmanager
def lease(folder: Folder, waiting: Callable[[Process], None]) -> Iterator[None]:
    """Wait for the lease on `folder`, and hold it for the block.

    During the wait, `waiting` is called with the process that has it, and may raise.
    """
    name = uuid.uuid4().hex
    identity = json.dumps(Process.current()).encode()

    def claim() -> None:
        folder.write(name, identity, durable=False)

    try:
        claim()
        while holder := _other_holder(folder, name):
            folder.remove(name)
            waiting(holder)
            time.sleep(random.uniform(0.2, 1.0))
            claim()
        with repeating(claim, RENEW_SECONDS):
            yield
    finally:
        with suppress(OSError):
            folder.remove(name)


@contextmanager
def lease_in_order(
    folder: Folder, arrival: float, waiting: Callable[[Process], None]
) -> Iterator[None]:
    """Hold the lease on `folder` for the block, serving those who wait in order of `arrival`.

    During the wait, `waiting` is called with a process that is ahead, and may raise.
    """
    line = Folder(folder.filesystem, f"{folder.path}-line")
    name = f"{arrival:020f}-{uuid.uuid4()}"
    identity = json.dumps(Process.current()).encode()

    def wait_in_line(holder: Process | None) -> None:
        if holder:
            waiting(holder)
        while True:
            line.write(name, identity, durable=False)  # This also renews the place in the line.
            earlier = _other_holder(line, name, only_earlier=True)
            if not earlier:
                return
            waiting(earlier)
            time.sleep(1)

    with ExitStack() as held:
        try:
            wait_in_line(None)
            held.enter_context(lease(folder, wait_in_line))
        finally:
            with suppress(OSError):
                line.remove(name)
        yield


def _other_holder(folder: Folder, own_name: str, only_earlier: bool = False) -> Process | None:
    """Return another living process with a claim in `folder`, deleting dead claims on the way.

    If `only_earlier`, only claims whose names sort before `own_name` count.
    """
    now = folder.info(own_name).mtime_ns  # the storage's clock, which all machines share
    for name, info in folder.files().items():
        if name == own_name or (only_earlier and name > own_name):
            continue
        with suppress(FileNotFoundError):
            age_seconds = (now - info.mtime_ns) / 1e9
            if holder := _living_holder(folder.read(name), age_seconds):
                return holder
            folder.remove(name)
    return None


def _living_holder(claim: bytes, age_seconds: float) -> Process | None:
    """Return the process that wrote a claim, or None if it has died or the claim has expired."""
    try:
        process = Process(*json.loads(claim))
    except ValueError:  # cut short by a power failure
        return None
    is_alive = process.alive() if process.is_here else age_seconds < EXPIRY_SECONDS
    return process if is_alive else None
