"""The `ui` command: serve MLflow and Prefect, and start the runs that are asked for there."""

from argparse import Namespace
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from ... import InputError, RunError
from ...infra.home import Home, is_served
from ...infra.processes import repeating
from ...infra.servers.mlflow_ui import mlflow_address, mlflow_ui
from ...infra.servers.prefect_server import PrefectServer
from ..console.terminal import Terminal
from ..records.record import all_records
from ..registry.gates import open_registry
from ..reports.presentation import mlflow_link
from ..reports.views import VIEW, experiments_page, runs_page
from ..runs.launcher import listening
from .prefect_session import page_of, show_prefect, using_prefect

if TYPE_CHECKING:
    from prefect.client.schemas.responses import DeploymentResponse

REFRESH_SECONDS = 20  # between looks at a shared MLflow server for people's edits


def ui(arguments: Namespace) -> None:
    """Serve the home's MLflow and Prefect, and start the runs asked for there, until a signal."""
    home = Home.find()
    terminal = Terminal()
    if not 0 <= (arguments.port or 0) <= 65535:
        raise InputError(f"--port must be at most 65535, and not below 0: it is {arguments.port}.")
    home.create()
    try:
        only_one = FileLock(home.path / "ui.lock").acquire(blocking=False)
    except Timeout:
        terminal.say("`attnflow ui` is already running for this home.")
        _show_mlflow(home, mlflow_address(home), terminal)
        terminal.say("Prefect:  ", (page_of(PrefectServer(home).url()), "cyan"))
        return
    terminal.say(("Starting the servers...", "dim"))
    with (
        only_one,
        listening() as signals,
        using_prefect(home),
        mlflow_ui(home, arguments.port) as mlflow,
        repeating(partial(_follow_edits, home), REFRESH_SECONDS),
    ):
        from ..orchestration import deployments
        from ..runs.dispatcher import serve
        from ..schedules import managing as schedules

        def wanted() -> "list[DeploymentResponse]":
            """Return the home's deployments that no `attnflow schedule` command serves."""
            return [
                deployment
                for deployment in deployments.all_deployments()
                if tag in deployment.tags
                and not schedules.is_served(home.schedules / deployment.name)
            ]

        tag = deployments.tag_of(home)
        deployments.deploy_for(home)
        _show_mlflow(home, mlflow, terminal)
        show_prefect(home, terminal)
        schedules.begin_serving(home.path)
        terminal.say(
            ("Runs that you start, retry or resume there run here. Ctrl-C stops all.", "dim")
        )
        serve(home, wanted, signals)


def _follow_edits(home: Home) -> None:
    """Bring the pages of the home's recipes on a shared MLflow server up to date.

    The home's own server does that by itself, at each edit.
    """
    if not is_served(home.tracking_uri):
        return
    from ...infra.tracking.standings import refresh_pages

    for name in {record.recipe["name"] for record in all_records(home)}:
        with suppress(RunError), open_registry(home, name) as registry:
            refresh_pages(registry)


def _show_mlflow(home: Home, address: str, terminal: Terminal) -> None:
    """Print the link to the table of the newest run's experiment, or else to all experiments."""
    page = experiments_page()
    if logged := [record for record in all_records(home) if record.experiment_id]:
        page = runs_page(logged[-1].experiment_id, VIEW if logged[-1].has_view else None)
    terminal.say("MLflow:   ", (mlflow_link(address, page), "cyan"))
