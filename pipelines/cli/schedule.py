"""The `schedule` command: make, serve, list and remove schedules."""

import json
import os
import signal
from argparse import Namespace
from datetime import timedelta
from typing import TYPE_CHECKING

from ... import InputError
from ...infra.home import Home
from ..checks.preflight import check_servers, check_store, preflight
from ..console.terminal import Terminal, printable
from ..recipe.loading import load_recipe
from ..recipe.schema import Recipe
from ..records.services import save_services
from ..runs.launcher import listening
from .parser import ALARMS
from .prefect_session import show_prefect, using_prefect

if TYPE_CHECKING:
    from prefect.client.schemas.responses import DeploymentResponse

STAYS_ON = (
    "stays switched on: `attnflow ui` starts its runs while it is running, and otherwise they are "
    "reported as missed."
)


def schedule(arguments: Namespace) -> None:
    """List or remove schedules, or else make one and start its runs until a signal comes."""
    home = Home.find()
    terminal = Terminal()
    if arguments.list or arguments.remove:
        _list_or_remove(arguments, home, terminal)
    else:
        _create(arguments, home, terminal)


def _list_or_remove(arguments: Namespace, home: Home, terminal: Terminal) -> None:
    """Carry out `--remove`, and then print the schedules if `--list` or `--json` asks for them."""
    with using_prefect(home):
        from ..schedules import managing as schedules

        if arguments.remove:
            schedules.remove(arguments.remove)
            terminal.say(f"Removed the schedule {arguments.remove}.")
        if arguments.list or arguments.json:
            _list(home, arguments.json)


def _check_options(arguments: Namespace) -> None:
    """Raise InputError if an option that a new schedule needs is missing."""
    if not arguments.recipe or not arguments.cron:
        raise InputError('Give a recipe and --cron, such as "0 2 * * *"; or --list or --remove.')
    if arguments.pool and not os.environ.get("PREFECT_API_URL"):
        raise InputError("--pool needs PREFECT_API_URL: the server that the pool's workers ask.")
    if arguments.notify_on and not arguments.notify:
        raise InputError("--notify-on needs --notify BLOCK, which says whom to tell.")


def _load_checked_recipe(arguments: Namespace, home: Home) -> Recipe:
    """Load the recipe to schedule, and refuse one whose runs could not start."""
    recipe = load_recipe(arguments.recipe, arguments.overrides)
    if recipe.sweep:
        raise InputError(f"{recipe.name} has a `sweep` block, and a sweep cannot be scheduled.")
    if recipe.name.endswith(".py"):
        raise InputError(f"name: Prefect would cut .py off {recipe.name}. Give it another name.")
    if not arguments.pool:  # A pool's workers may see other files and machines than this one.
        preflight(recipe)
        home.create()
        check_servers()
        check_store(home.store(recipe.compute.storage))
    return recipe


def _create(arguments: Namespace, home: Home, terminal: Terminal) -> None:
    """Make or replace a schedule and its alerts, and serve it unless a work pool does."""
    _check_options(arguments)
    from ..schedules.cron import Cron

    cron = Cron.of(arguments.cron, arguments.timezone)
    recipe = _load_checked_recipe(arguments, home)
    users_environment = dict(os.environ)
    with using_prefect(home):
        from ..orchestration import notifications
        from ..runs import alerts
        from ..schedules import managing as schedules

        schedules.check_name(recipe, home)
        block = notifications.find_block(arguments.notify) if arguments.notify else None
        if block:
            notifications.check_block(block)
        if not arguments.pool:
            save_services(home.schedules / recipe.name, users_environment)
        deployment = schedules.deploy(recipe.document(), cron, home, arguments.pool, arguments.keep)
        if block:
            alerts.mark_untold(deployment, timedelta(0))  # The new automation takes these on.
            notifications.set_up(deployment, block, arguments.notify_on or ALARMS)
        else:
            notifications.take_down(deployment)
        if arguments.pool:
            terminal.say(_next_run_line(recipe.name, deployment))
        show_prefect(home, terminal)
        if arguments.json:
            _list(home, as_json=True)
        if not arguments.pool:
            _serve(recipe.name, home, terminal, is_watched=bool(block))


def _list(home: Home, as_json: bool) -> None:
    """Print every schedule with its runs and its champion, for a person or as JSON."""
    from ..schedules.overview import lines, overview

    schedules = overview(home)
    text = "\n".join(line for facts in schedules for line in lines(facts)) or "No schedules."
    print(json.dumps({"schedules": schedules}) if as_json else printable(text), flush=True)


def _serve(name: str, home: Home, terminal: Terminal, is_watched: bool) -> None:
    """Start the named schedule's runs until a signal comes, and then pause the schedule.

    One that `is_watched`, and so notifies, is paused only by Ctrl-C: after a shutdown, people must
    be told of a lost night.
    """
    from ..runs.dispatcher import serve
    from ..schedules import managing as schedules

    last_line = ""

    def wanted() -> "list[DeploymentResponse] | None":
        """Return the schedule, or None once it is removed. Print its next run if that is news."""
        nonlocal last_line
        deployment = schedules.find(name)
        line = _next_run_line(name, deployment)
        if line != last_line:
            last_line = line
            terminal.say(line)
        return [deployment] if deployment else None

    terminal.say(("Runs start from this command. Ctrl-C pauses the schedule.", "dim"))
    if is_watched:
        terminal.say((f"If this command ends in any other way, the schedule {STAYS_ON}", "dim"))
    schedules.begin_serving(home.schedules / name)
    with listening() as signals:
        try:
            serve(home, wanted, signals)
        finally:
            by_ctrl_c = any(number == signal.SIGINT for number, _ in signals)
            if by_ctrl_c or not is_watched:
                schedules.pause(name)
                farewell = f"{name} is paused, and no run starts until you repeat this command."
            else:
                farewell = f"{name} {STAYS_ON}"
            if signals:
                terminal.say(farewell)


def _next_run_line(name: str, deployment: "DeploymentResponse | None") -> str:
    """Return a sentence on when a schedule next runs, or on why it does not."""
    from ..schedules import managing as schedules

    if deployment is None:
        return f"The schedule {name} has been removed."
    if not schedules.is_on(deployment):
        return f"{name} is switched off in Prefect. No run is due until it is switched on there."
    times = (
        f"{cron}, next on {cron.next():%Y-%m-%d at %H:%M}"
        for cron in schedules.crons_of(deployment)
    )
    return f"{name} runs at {' and '.join(times) or 'the times that Prefect shows'}."
