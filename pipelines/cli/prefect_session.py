"""Reaching the Prefect server from a command, and showing the user where it is."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ...data.sources.address import shown
from ...infra.home import Home
from ...infra.servers.prefect_server import PrefectServer
from ..checks.preflight import check_servers
from ..console.terminal import Terminal, near
from ..runs.launcher import FLOW_ENVIRONMENT
from ..runs.recovery import recover


def page_of(api_url: str) -> str:
    """Return the address of Prefect's UI, without secrets, given that of its API."""
    return shown(api_url).rstrip("/").removesuffix("/api")


def show_prefect(home: Home, terminal: Terminal) -> None:
    """Print the address of Prefect's UI, and for the home's own server, where its password is."""
    server = PrefectServer(home)
    url = os.environ["PREFECT_API_URL"]
    terminal.say("Prefect:  ", (page_of(url), "cyan"))
    if server.is_at(url):
        terminal.say("Password: ", "in ", (near(server.password_file), "cyan"))


@contextmanager
def using_prefect(home: Home) -> Iterator[None]:
    """Point this process at the Prefect server, and within the block run the home's if need be.

    Prefect reads its environment when it is imported, so import it only within this block.
    """
    home.create()
    recover(home, Terminal())
    server = PrefectServer(home)
    url = os.environ.get("PREFECT_API_URL")
    check_servers({} if server.is_at(url) else {"PREFECT_API_URL": str(url)})
    with server.use(url) as environment:
        os.environ.update({**FLOW_ENVIRONMENT, **os.environ, **environment})
        from ..schedules.managing import follow_move
        from ..schedules.migration import migrate_once

        server.wait(environment["PREFECT_API_URL"])
        migrate_once(home, None if server.is_at(url) else url)
        follow_move(home)
        yield
