"""Reaching the Prefect server from a command, and showing the user where it is."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import httpx

from ... import RunError
from ...data.sources.address import shown
from ...infra.home import Home
from ...infra.servers.prefect_server import PrefectServer
from ..checks.preflight import check_servers
from ..console.terminal import Terminal, near
from ..runs.launcher import FLOW_ENVIRONMENT
from ..runs.recovery import recover

if TYPE_CHECKING:
    pass


def page_of(api_url: str) -> str:
    return shown(api_url).rstrip("/").removesuffix("/api")


def show_prefect(home: Home, terminal: Terminal) -> None:
    server, url = PrefectServer(home), os.environ["PREFECT_API_URL"]
    terminal.say("Prefect:  ", (page_of(url), "cyan"))
    if server.is_at(url):
        if httpx.get(f"{url}/admin/version", trust_env=False, timeout=60).is_success:
            raise RunError(
                "This home's Prefect server has no password, as an older attnflow started it. "
                "Stop that attnflow's commands first."
            )
        terminal.say("Password: ", "in ", (near(server.password_file), "cyan"))


@contextmanager
def using_prefect(home: Home) -> Iterator[None]:
    """Prefect reads its environment when it is imported, so import it only within this block."""
    home.create()
    recover(home, Terminal())
    server, url = PrefectServer(home), os.environ.get("PREFECT_API_URL")
    check_servers({} if server.is_at(url) else {"PREFECT_API_URL": str(url)})
    with server.use(url) as environment:
        os.environ.update({**FLOW_ENVIRONMENT, **os.environ, **environment})
        from ..schedules import managing as schedules

        server.wait(environment["PREFECT_API_URL"])
        schedules.adopt_old(home, server.is_at(url))
        yield
