"""The `ui` command: serve MLflow and Prefect, and start the runs that are asked for there."""

from argparse import Namespace
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from ... import InputError
from ...infra.home import Home
from ...infra.servers.mlflow_ui import mlflow_address, mlflow_ui
from ...infra.servers.prefect_server import PrefectServer
from ..console.terminal import Terminal
from ..records.record import all_records
from ..reports.presentation import mlflow_link
from ..reports.views import runs_page
from ..runs.launcher import listening
from .prefect_session import page_of, show_prefect, using_prefect

if TYPE_CHECKING:
    from prefect.client.schemas.responses import DeploymentResponse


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


def _show_mlflow(home: Home, address: str, terminal: Terminal) -> None:
    """Print the link to MLflow's table of runs for the experiment of the newest run."""
    tables = [(run.experiment_id, run.has_view) for run in all_records(home) if run.experiment_id]
    experiment_id, has_view = tables[-1] if tables else ("0", False)
    page = runs_page(experiment_id, has_view)
    terminal.say("MLflow:   ", (mlflow_link(address, page), "cyan"))
