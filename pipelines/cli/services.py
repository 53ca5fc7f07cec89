"""ui and schedule: commands that keep servers running."""

import os
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from ... import InputError
from ...data.sources.address import shown
from ...infra.home import Home
from ...infra.processes import catching_signals
from ...infra.servers import PrefectServer, mlflow_ui
from ..recipe.loading import load_recipe
from ..recipe.preflight import check_services, preflight
from ..reports.presentation import mlflow_link
from ..runs.record import all_records
from ..runs.recovery import recover
from ..runs.supervisor import FLOW_ENVIRONMENT
from ..terminal import Terminal


def ui(arguments: Namespace) -> None:
    home, terminal, done = Home.find(), Terminal(), threading.Event()
    home.create()
    recover(home, terminal)
    prefect = PrefectServer(home)
    terminal.say(("Starting the servers...", "dim"))
    with (
        catching_signals(lambda _: done.set()),
        prefect.use() as environment,
        mlflow_ui(home, arguments.port) as mlflow,
    ):
        prefect.wait(url := environment["PREFECT_API_URL"])
        newest = [record.experiment_id for record in all_records(home) if record.experiment_id][-1:]
        terminal.say("MLflow:   ", (mlflow_link(mlflow, *newest), "cyan"))
        terminal.say("Prefect:  ", (shown(url).rstrip("/").removesuffix("/api"), "cyan"))
        terminal.say(("Ctrl-C stops them.", "dim"))
        done.wait()


def schedule(arguments: Namespace) -> None:
    home, terminal = Home.find(), Terminal()
    if arguments.list or arguments.remove:
        with _prefect(home):
            from .. import schedules

            if arguments.remove:
                schedules.remove(arguments.remove)
                terminal.say(f"Removed the schedule {arguments.remove}.")
            else:
                print("\n".join(schedules.listing()) or "No schedules.")
        return
    if not arguments.recipe or not arguments.cron:
        raise InputError('Give a recipe and --cron, such as "0 2 * * *"; or --list or --remove.')
    if arguments.pool and not os.environ.get("PREFECT_API_URL"):
        raise InputError("--pool needs PREFECT_API_URL: the server that the pool's workers ask.")
    from ..recipe.cron import Cron

    cron, recipe = (
        Cron.of(arguments.cron, arguments.timezone),
        load_recipe(arguments.recipe, arguments.overrides),
    )
    if recipe.sweep:
        raise InputError(f"{recipe.name} has a `sweep` block, and a sweep cannot be scheduled.")
    if recipe.name.endswith(".py"):
        raise InputError(f"name: Prefect would cut .py off {recipe.name}. Give it another name.")
    if not arguments.pool:  # a pool's workers may see other files and machines than this one
        preflight(recipe)
        home.create()
        check_services(home.store(recipe.compute.storage))
    with _prefect(home) as url:
        from .. import schedules

        terminal.say(f"{recipe.name} runs at {cron}, next on {cron.next():%Y-%m-%d at %H:%M}.")
        terminal.say("Prefect:  ", (shown(url).rstrip("/").removesuffix("/api"), "cyan"))
        if arguments.pool:
            schedules.deploy(recipe, cron, arguments.pool)
        else:
            terminal.say(("It runs only while this command does. Ctrl-C pauses it.", "dim"))
            schedules.serve(recipe, cron, home)


@contextmanager
def _prefect(home: Home) -> Iterator[str]:
    """Prefect reads its environment when it is imported, so import it only within this block."""
    home.create()
    server = PrefectServer(home)
    with server.use() as environment:
        os.environ.update({**FLOW_ENVIRONMENT, **os.environ, **environment})
        server.wait(environment["PREFECT_API_URL"])
        yield environment["PREFECT_API_URL"]
