"""The first moment of `run`, which starts the home's Prefect server before all other imports.

A cached run waits for little else than that server.
"""

import os
from argparse import Namespace
from contextlib import ExitStack

from ...infra.home import Home
from ...infra.servers.prefect_server import PrefectServer


def run(arguments: Namespace) -> None:
    """Run a recipe. In a home that has had runs, its server starts while the recipe is checked."""
    server = PrefectServer(Home.find())
    will_use_it = not arguments.dry_run and not os.environ.get("PREFECT_API_URL")
    with ExitStack() as stack:
        if will_use_it and os.access(server.database, os.W_OK):
            stack.enter_context(server.use(None))
        from . import runs

        runs.run(arguments)
