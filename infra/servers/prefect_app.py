"""Prefect's server, for its owner alone. Every run waits for its start and for its end."""

import atexit
import gc
import os

from starlette.types import ASGIApp

from ..storage.sqlite_hosts import one_host, sqlite_file
from .busy_database import RetryWhenBusy
from .guard import listener_of_command, serve


def create() -> ASGIApp:
    """Import and return Prefect's ASGI application, with garbage collection tuned for speed."""
    gc.disable()  # importing makes a million objects, and next to no garbage
    from prefect.server.api.server import create_app

    use_bundled_views()
    app = create_app()
    gc.freeze()  # so no later collection goes through them, nor does the exit
    gc.enable()
    atexit.register(gc.freeze)
    return RetryWhenBusy(app)


def use_bundled_views() -> None:
    """Keep the UI's pages from having lists fetched from GitHub. Prefect has no setting for it."""
    from prefect.server.api.collections import KNOWN_VIEWS

    KNOWN_VIEWS.update(dict.fromkeys(KNOWN_VIEWS, ""))  # without an address, it reads its own copy


def main() -> None:
    """Run Prefect's server for its owner alone, on the socket that the command line names."""
    listener = listener_of_command()
    with one_host(sqlite_file(os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"])):
        serve(create(), listener)


if __name__ == "__main__":
    main()
