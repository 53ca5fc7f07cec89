"""One host at a time for a SQLite file, whose own locks do not hold on a network file system.

Each process that uses the file keeps a claim in a folder beside it, and renews that claim. It
writes the claim first and looks for other hosts' claims afterwards, so two hosts never both go on.
"""

import json
import logging
import os
import random
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ... import RunError
from ..processes import Process, repeating
from .folder import Folder

LOG = logging.getLogger(__name__)
RENEW_SECONDS = 3
PATIENCE_SECONDS = 10  # for a living host, whose command may be about to end
EXPIRY_SECONDS = 90  # after which a host that renews nothing is taken to have crashed


class InUseElsewhere(RunError):
    """Another host is using the database."""


class Claim(NamedTuple):
    """A file by which a process says that it is using the database."""

    path: Path
    process: Process
    renewed: float  # by the file system's clock, which all hosts share


def sqlite_file(uri: str) -> Path | None:
    """Return the file that a SQLite URI names, or None for any other kind of URI."""
    scheme, _, location = uri.partition(":///")
    if scheme.partition("+")[0] != "sqlite":
        return None
    quoted_path = location.partition("?")[0]
    return Path(unquote(quoted_path, errors="surrogateescape")).absolute()


@contextmanager
def one_host(database: Path | None, *, writes: bool = True) -> Iterator[None]:
    """Keep other hosts from a SQLite file during the block, or refuse if one is using it.

    A process that `writes` is killed if it has stood still for so long that another host took over.
    """
    if database is None or (database.parent.exists() and not os.access(database.parent, os.W_OK)):
        yield
        return
    folder = database.with_name(f"{database.name}-hosts")
    own_claim = folder / uuid.uuid4().hex
    try:
        _acquire(own_claim, database)
        with repeating(lambda: _renew(own_claim, database, writes), RENEW_SECONDS):
            yield
    finally:
        with suppress(OSError):
            own_claim.unlink(missing_ok=True)
            _remove_dead_claims(folder)


def _acquire(own_claim: Path, database: Path) -> None:
    """Write this process's claim, and wait until no other host has one.

    Expired claims are removed. Raise InUseElsewhere if another host keeps renewing its claim.
    """
    started = _write_claim(own_claim)
    now = started
    has_waited = False
    first_seen: dict[Path, float] = {}
    while others := _claims_of_other_hosts(own_claim.parent):
        newest = max(others, key=lambda claim: claim.renewed)
        if now - newest.renewed > EXPIRY_SECONDS:
            for claim in others:
                claim.path.unlink(missing_ok=True)
            continue
        own_claim.unlink(missing_ok=True)
        first_seen.setdefault(newest.path, newest.renewed)
        is_renewed = first_seen[newest.path] != newest.renewed
        if is_renewed and newest.renewed - started > PATIENCE_SECONDS:
            raise InUseElsewhere(
                f"{database} is in use on the host {newest.process.host}, by process "
                f"{newest.process.pid}, and a second host would damage it. Wait for that to end, "
                "or give this host an ATTNFLOW_HOME of its own. To share one record among hosts, "
                "name servers in MLFLOW_TRACKING_URI and PREFECT_API_URL."
            )
        if not has_waited:
            LOG.warning("Waiting for the host %s to let go of %s.", newest.process.host, database)
            has_waited = True
        time.sleep(random.uniform(0.1, 0.3) * RENEW_SECONDS)
        now = _write_claim(own_claim)


def _renew(own_claim: Path, database: Path, writes: bool) -> None:
    """Refresh this process's claim. If another host has taken over, kill a process that writes."""
    try:
        os.utime(own_claim)
    except FileNotFoundError:  # another host has taken this one for crashed
        if not own_claim.parent.exists():
            return
        _write_claim(own_claim)
        if others := _claims_of_other_hosts(own_claim.parent):
            own_claim.unlink(missing_ok=True)
            if writes:
                LOG.error("The host %s has taken %s over.", others[0].process.host, database)
                os.kill(os.getpid(), signal.SIGKILL)


def _write_claim(claim: Path) -> float:
    """Write this process's claim file, and return its time by the file system's clock."""
    content = json.dumps(Process.current()).encode()
    Folder.at(claim.parent).write(claim.name, content, durable=False)
    return claim.stat().st_mtime


def _claims(folder: Path) -> Iterator[Claim]:
    """Yield the claims in a folder, skipping any that have vanished or cannot be parsed."""
    for path in folder.glob("[!.]*"):
        # Opening a file makes NFS ask its server for the time, and not its cache.
        with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
            process = Process(*json.load(file))
            yield Claim(path, process, os.fstat(file.fileno()).st_mtime)


def _is_of_this_host(claim: Claim) -> bool:
    """Return whether a process on this host wrote the claim.

    The name and the kernel must both agree, as two machines may have one name, and two containers
    one kernel.
    """
    me = Process.current()
    return (claim.process.host, claim.process.kernel) == (me.host, me.kernel)


def _claims_of_other_hosts(folder: Path) -> list[Claim]:
    """Return the claims in a folder that other hosts have written."""
    return [claim for claim in _claims(folder) if not _is_of_this_host(claim)]


def _remove_dead_claims(folder: Path) -> None:
    """Remove the claims of this host's killed processes, so that the next host need not wait."""
    for claim in list(_claims(folder)):
        if _is_of_this_host(claim) and not claim.process.alive():
            claim.path.unlink(missing_ok=True)
