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
    path: Path
    process: Process
    renewed: float  # by the file system's clock, which all hosts share


def sqlite_file(uri: str) -> Path | None:
    """The file that a database's address names, if it is SQLite's."""
    scheme, _, location = uri.partition(":///")
    if scheme.partition("+")[0] != "sqlite":
        return None
    return Path(unquote(location.partition("?")[0], errors="surrogateescape")).absolute()


@contextmanager
def one_host(database: Path | None, *, writes: bool = True) -> Iterator[None]:
    """Keep other hosts from a SQLite file during the block, or refuse if one is using it.

    A process that `writes` is killed if it has stood still for so long that another host took over.
    """
    if database is None or (database.parent.exists() and not os.access(database.parent, os.W_OK)):
        yield
        return
    folder = database.with_name(f"{database.name}-hosts")
    mine = folder / uuid.uuid4().hex
    try:
        _acquire(mine, database)
        with repeating(lambda: _renew(mine, database, writes), RENEW_SECONDS):
            yield
    finally:
        with suppress(OSError):
            mine.unlink(missing_ok=True)
            _forget_the_dead(folder)


def _acquire(mine: Path, database: Path) -> None:
    started = _write(mine)
    now, has_waited = started, False
    first_seen: dict[Path, float] = {}
    while others := _of_other_hosts(mine.parent):
        newest = max(others, key=lambda claim: claim.renewed)
        if now - newest.renewed > EXPIRY_SECONDS:
            for claim in others:
                claim.path.unlink(missing_ok=True)
            continue
        mine.unlink(missing_ok=True)
        is_renewed = first_seen.setdefault(newest.path, newest.renewed) != newest.renewed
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
        now = _write(mine)


def _renew(mine: Path, database: Path, writes: bool) -> None:
    try:
        os.utime(mine)
    except FileNotFoundError:  # another host has taken this one for crashed
        if not mine.parent.exists():
            return
        _write(mine)
        if others := _of_other_hosts(mine.parent):
            mine.unlink(missing_ok=True)
            if writes:
                LOG.error("The host %s has taken %s over.", others[0].process.host, database)
                os.kill(os.getpid(), signal.SIGKILL)


def _write(claim: Path) -> float:
    """Write this process's claim, and return the file system's time."""
    content = json.dumps(Process.current()).encode()
    Folder.at(claim.parent).write(claim.name, content, durable=False)
    return claim.stat().st_mtime


def _claims(folder: Path) -> Iterator[Claim]:
    for path in folder.glob("[!.]*"):
        # Opening a file makes NFS ask its server for the time, and not its cache.
        with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
            yield Claim(path, Process(*json.load(file)), os.fstat(file.fileno()).st_mtime)


def _is_of_this_host(claim: Claim) -> bool:
    """Both must agree, as two machines may have one name, and two containers one kernel."""
    me = Process.current()
    return (claim.process.host, claim.process.kernel) == (me.host, me.kernel)


def _of_other_hosts(folder: Path) -> list[Claim]:
    return [claim for claim in _claims(folder) if not _is_of_this_host(claim)]


def _forget_the_dead(folder: Path) -> None:
    """Remove the claims of this host's killed processes, so that the next host need not wait."""
    for claim in list(_claims(folder)):
        if _is_of_this_host(claim) and not claim.process.alive():
            claim.path.unlink(missing_ok=True)
