"""One holder at a time, among all who share a store.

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
from functools import partial

from ..processes import Process, repeating
from .folder import Folder

RENEW_SECONDS = 10
EXPIRY_SECONDS = 90  # for a holder on another machine; a dead one on this machine is seen at once


@contextmanager
def lease(folder: Folder, waiting: Callable[[Process], None]) -> Iterator[None]:
    """Hold the lease on `folder`. Until then `waiting` is told who has it, and may raise."""
    name, me = uuid.uuid4().hex, json.dumps(Process.current()).encode()

    def claim() -> None:
        folder.write(name, me, durable=False)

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
    """The same, but of those who wait, the one that arrived first is next."""
    line, name = Folder(folder.filesystem, f"{folder.path}-line"), f"{arrival:020f}-{uuid.uuid4()}"
    claim = partial(line.write, name, json.dumps(Process.current()).encode(), durable=False)

    def wait_in_line(holder: Process | None) -> None:
        if holder:
            waiting(holder)
        while claim() and (earlier := _other_holder(line, name, only_earlier=True)):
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


def _other_holder(folder: Folder, mine: str, only_earlier: bool = False) -> Process | None:
    now = folder.info(mine).mtime_ns  # the storage's clock, which all machines share
    for name, info in folder.files().items():
        if name == mine or (only_earlier and name > mine):
            continue
        with suppress(FileNotFoundError):
            if holder := _holder(folder.read(name), age=(now - info.mtime_ns) / 1e9):
                return holder
            folder.remove(name)
    return None


def _holder(claim: bytes, age: float) -> Process | None:
    try:
        process = Process(*json.loads(claim))
    except ValueError:  # cut short by a power failure
        return None
    return process if (process.alive() if process.is_here else age < EXPIRY_SECONDS) else None
