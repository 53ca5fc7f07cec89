"""PostgreSQL on loopback, with a password of its own."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ... import RunError
from ..processes import free_port
from .service import Service, clean_environment


@contextmanager
def postgres(folder: Path, databases: Sequence[str]) -> Iterator[str]:
    """Run a new PostgreSQL with these databases for the block; yield `user:password@host:port`."""
    port = free_port()
    password = secrets.token_hex()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    if user:
        shutil.chown(folder, user)
    client = {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "attnflow"}
    environment = clean_environment() | client | {"PGPASSWORD": password, "LC_ALL": "C"}

    def run(*command: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            command, cwd=folder, env=environment, user=user, capture_output=True, text=True
        )

    (folder / "password").write_text(password)
    (folder / "password").chmod(0o644)  # the folder is private
    initialized = run(
        *("initdb", "--username=attnflow", "--pwfile=password", "--auth=scram-sha-256"),
        *("--encoding=UTF8", "--no-sync", "data"),
    )
    if initialized.returncode:
        raise RunError(f"initdb failed: {initialized.stderr}")
    command = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]

    def create_databases() -> bool:
        for name in databases:
            created = run("createdb", name)
            if created.returncode:  # The server does not answer yet.
                return False
        return True

    service = Service(folder, command, {"LC_ALL": "C"}, create_databases, user)
    service.start()
    try:
        service.wait()
        yield f"attnflow:{password}@127.0.0.1:{port}"
    finally:
        service.interrupt()  # killed outright, it would leave its shared memory behind
        service.kill()
