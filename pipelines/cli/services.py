"""ui and schedule: commands that keep servers running, and start the runs that Prefect asks for."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import httpx
from filelock import FileLock, Timeout

from ... import InputError, RunError
from ...data.sources.address import shown
from ...infra.home import Home
from ...infra.servers.mlflow_ui import mlflow_address, mlflow_ui
from ...infra.servers.prefect_server import PrefectServer
from ..preflight import check_servers, check_store, preflight
from ..recipe.loading import load_recipe
from ..records.record import all_records
from ..records.services import save_services
from ..reports.presentation import mlflow_link
from ..reports.views import runs_page
from ..runs.launcher import FLOW_ENVIRONMENT, listening
from ..runs.recovery import recover
from ..terminal import Terminal, near, printable
from .parser import ALARMS

if TYPE_CHECKING:
    from prefect.client.schemas.responses import DeploymentResponse


def ui(arguments: Namespace) -> None:
    home, terminal = Home.find(), Terminal()
    if not 0 <= (arguments.port or 0) <= 65535:
        raise InputError(f"--port must be at most 65535, and not below 0: it is {arguments.port}.")
    home.create()
    try:
        only_one = FileLock(home.path / "ui.lock").acquire(blocking=False)
    except Timeout:
        terminal.say("`attnflow ui` is already running for this home.")
        _show_mlflow(home, mlflow_address(home), terminal)
        terminal.say("Prefect:  ", (_page_of(PrefectServer(home).url()), "cyan"))
        return
    terminal.say(("Starting the servers...", "dim"))
    with (
        only_one,
        listening() as signals,
        _prefect(home),
        mlflow_ui(home, arguments.port) as mlflow,
    ):
        from .. import deployments, schedules
        from ..runs.dispatcher import serve

        def wanted() -> "list[DeploymentResponse]":
            ours = (each for each in deployments.all_deployments() if tag in each.tags)
            return [each for each in ours if not schedules.is_served(home.schedules / each.name)]

        tag = deployments.tag_of(home)
        deployments.deploy_for(home)
        _show_mlflow(home, mlflow, terminal)
        _show_prefect(home, terminal)
        schedules.begin_serving(home.path)
        terminal.say(
            ("Runs that you start, retry or resume there run here. Ctrl-C stops all.", "dim")
        )
        serve(home, wanted, signals)


def schedule(arguments: Namespace) -> None:
    home, terminal = Home.find(), Terminal()
    if arguments.list or arguments.remove:
        with _prefect(home):
            from .. import schedules

            if arguments.remove:
                schedules.remove(arguments.remove)
                terminal.say(f"Removed the schedule {arguments.remove}.")
            if arguments.list or arguments.json:
                _list(home, arguments.json)
        return
    if not arguments.recipe or not arguments.cron:
        raise InputError('Give a recipe and --cron, such as "0 2 * * *"; or --list or --remove.')
    if arguments.pool and not os.environ.get("PREFECT_API_URL"):
        raise InputError("--pool needs PREFECT_API_URL: the server that the pool's workers ask.")
    if arguments.notify_on and not arguments.notify:
        raise InputError("--notify-on needs --notify BLOCK, which says whom to tell.")
    from ..recipe.cron import Cron

    cron = Cron.of(arguments.cron, arguments.timezone)
    recipe = load_recipe(arguments.recipe, arguments.overrides)
    if recipe.sweep:
        raise InputError(f"{recipe.name} has a `sweep` block, and a sweep cannot be scheduled.")
    if recipe.name.endswith(".py"):
        raise InputError(f"name: Prefect would cut .py off {recipe.name}. Give it another name.")
    if not arguments.pool:  # a pool's workers may see other files and machines than this one
        preflight(recipe)
        home.create()
        check_servers()
        check_store(home.store(recipe.compute.storage))
    given = dict(os.environ)
    with _prefect(home):
        from .. import notifications, schedules

        schedules.check_name(recipe, home)
        block = notifications.find_block(arguments.notify) if arguments.notify else None
        if not arguments.pool:
            save_services(home.schedules / recipe.name, given)
        made = schedules.deploy(recipe.document(), cron, home, arguments.pool, arguments.keep)
        if block:
            notifications.set_up(made, block, arguments.notify_on or ALARMS)
        else:
            notifications.take_down(made)
        if arguments.pool:
            terminal.say(_next_run_line(recipe.name, made))
        _show_prefect(home, terminal)
        if arguments.json:
            _list(home, as_json=True)
        if not arguments.pool:
            _serve(recipe.name, home, terminal, is_watched=bool(block))


def _list(home: Home, as_json: bool) -> None:
    from ..overview import lines, overview

    found = overview(home)
    text = "\n".join(line for each in found for line in lines(each)) or "No schedules."
    print(json.dumps({"schedules": found}) if as_json else printable(text), flush=True)


def _serve(name: str, home: Home, terminal: Terminal, is_watched: bool) -> None:
    """A schedule that notifies is never paused, since then no night would count as missed."""
    from .. import schedules
    from ..runs.dispatcher import serve

    said = ""

    def wanted() -> "list[DeploymentResponse] | None":
        nonlocal said
        deployment = schedules.find(name)
        if said != (said := _next_run_line(name, deployment)):
            terminal.say(said)
        return [deployment] if deployment else None

    after = "After Ctrl-C, its runs count as missed." if is_watched else "Ctrl-C pauses it."
    terminal.say((f"It runs only while this command does. {after}", "dim"))
    schedules.begin_serving(home.schedules / name)
    with listening() as signals:
        try:
            serve(home, wanted, signals)
        finally:
            if not is_watched:
                schedules.pause(name)


def _next_run_line(name: str, deployment: "DeploymentResponse | None") -> str:
    from .. import schedules

    if deployment is None:
        return f"The schedule {name} has been removed."
    if not schedules.is_on(deployment):
        return f"{name} is switched off in Prefect. No run is due until it is switched on there."
    times = (
        f"{cron}, next on {cron.next():%Y-%m-%d at %H:%M}"
        for cron in schedules.crons_of(deployment)
    )
    return f"{name} runs at {' and '.join(times) or 'the times that Prefect shows'}."


def _show_mlflow(home: Home, address: str, terminal: Terminal) -> None:
    """The table that holds the newest run."""
    tables = [(r.experiment_id, r.has_view) for r in all_records(home) if r.experiment_id]
    page = runs_page(*[("0", False), *tables][-1])
    terminal.say("MLflow:   ", (mlflow_link(address, page), "cyan"))


def _page_of(api_url: str) -> str:
    return shown(api_url).rstrip("/").removesuffix("/api")


def _show_prefect(home: Home, terminal: Terminal) -> None:
    server, url = PrefectServer(home), os.environ["PREFECT_API_URL"]
    terminal.say("Prefect:  ", (_page_of(url), "cyan"))
    if server.is_at(url):
        if httpx.get(f"{url}/admin/version", trust_env=False, timeout=60).is_success:
            raise RunError(
                "This home's Prefect server has no password, as an older attnflow started it. "
                "Stop that attnflow's commands first."
            )
        terminal.say("Password: ", "in ", (near(server.password_file), "cyan"))


@contextmanager
def _prefect(home: Home) -> Iterator[None]:
    """Prefect reads its environment when it is imported, so import it only within this block."""
    home.create()
    recover(home, Terminal())
    server, url = PrefectServer(home), os.environ.get("PREFECT_API_URL")
    check_servers({} if server.is_at(url) else {"PREFECT_API_URL": str(url)})
    with server.use(url) as environment:
        os.environ.update({**FLOW_ENVIRONMENT, **os.environ, **environment})
        from .. import schedules

        server.wait(environment["PREFECT_API_URL"])
        schedules.adopt_old(home, server.is_at(url))
        yield
