"""Schedules: a deployment for each recipe name, and who serves it."""

import json
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from ...infra import offline  # noqa: F401

# isort: split
from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound

from ... import InputError
from ...data.sources.address import without_secrets
from ...infra.home import Home
from ...infra.processes import Process
from ...infra.storage.folder import Folder
from ..orchestration import deployments, notifications
from ..recipe.layers import to_yaml
from ..recipe.schema import Recipe
from ..registry.gates import check_direction, check_registered_name, open_registry
from ..reports.presentation import as_markdown
from .cron import Cron

SERVER = "server.json"  # names the process that serves: `ui` for a home, `schedule` for a schedule


def check_name(recipe: Recipe, home: Home) -> None:
    """Refuse to replace another pair's schedule, or to fill a registered model of another kind."""
    if old := find(recipe.name):
        scheduled = Recipe.model_validate(old.parameters["recipe"])
        check_direction(recipe, scheduled.direction, "schedule")
    if home.has_tracking:
        with suppress(ConnectionError), open_registry(home, recipe.name) as registry:
            check_registered_name(recipe, registry)  # Each run checks this again.


def deploy(
    recipe: dict[str, Any], cron: Cron, home: Home, pool: str | None = None, keep: int | None = None
) -> DeploymentResponse:
    """Create or replace the schedule that runs a recipe at these times, switched on.

    With a pool, each run is left to its workers, which use their own ATTNFLOW_HOME.
    """
    when = CronSchedule(cron=cron.expression, timezone=cron.timezone)
    schedules = [DeploymentScheduleCreate(schedule=when, active=True)]
    with get_client(sync_client=True) as client:
        if pool and pool not in [known.name for known in client.read_work_pools()]:
            raise InputError(f"There is no work pool {pool}. `prefect work-pool create` makes one.")
        deployment_id = _deploy(recipe, schedules, paused=False, home=home, pool=pool, keep=keep)
        return client.read_deployment(deployment_id)


def _deploy(
    recipe: dict[str, Any],
    schedules: list[DeploymentScheduleCreate],
    paused: bool,
    home: Home,
    pool: str | None,
    keep: int | None,
) -> UUID:
    """Create or replace a recipe's deployment, for a work pool or this home, and return its id."""
    return deployments.deploy(
        recipe["name"],
        recipe,
        keep,
        description=_description(recipe),
        schedules=schedules,
        paused=paused,
        tags=[] if pool else [deployments.tag_of(home)],
        path=None if pool else str(home.path),
        work_pool_name=pool,
    )


def _description(recipe: dict[str, Any]) -> str:
    """Return the Markdown for a schedule's page, with every key that an override could change."""
    keys = textwrap.indent(to_yaml(without_secrets(recipe)), "    ")
    heading = "It runs this recipe. An override such as `train.steps=80` changes one key of it."
    return f"{as_markdown(recipe['description'])}\n\n{heading}\n\n{keys}".lstrip("\n")


def follow_move(home: Home) -> None:
    """Deploy again those of a home's schedules that were made when it was in another folder."""
    for deployment in deployments.all_deployments():
        is_ours = deployments.tag_of(home) in deployment.tags
        if is_ours and deployment.path and deployment.path != str(home.path):
            redeploy(deployment, home, was=Path(deployment.path))


def redeploy(schedule: DeploymentResponse, home: Home, was: Path) -> None:
    """Deploy a schedule again as this home's, with its paths corrected from where that `was`."""
    recipe = home.moved(deployments.revealed(schedule.parameters["recipe"], schedule), was)
    times = [
        DeploymentScheduleCreate(schedule=old.schedule, active=old.active)
        for old in schedule.schedules
    ]
    _deploy(recipe, times, schedule.paused, home, None, schedule.parameters.get("keep"))


def find(name: str) -> DeploymentResponse | None:
    """Return the deployment of the schedule with this name, or None."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        deployment = client.read_deployment_by_name(f"{deployments.FLOW}/{name}")
        return deployment if deployments.is_schedule(deployment) else None
    return None


def pause(name: str) -> None:
    """Switch off the named schedule in Prefect, if it still exists."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.pause_deployment(client.read_deployment_by_name(f"{deployments.FLOW}/{name}").id)


def remove(name: str) -> None:
    """Delete the named schedule and its automation, or raise InputError if there is none."""
    deployment = find(name)
    if deployment is None:
        raise InputError(f"There is no schedule {name}. `attnflow schedule --list` shows them.")
    notifications.take_down(deployment)
    deployments.delete(deployment)


def begin_serving(folder: Path) -> None:
    """Note in a home's or a schedule's folder that this process now starts its runs."""
    Folder.at(folder).write(SERVER, json.dumps(Process.current()).encode())


def is_served(folder: Path) -> bool:
    """Return whether the process that last began to serve a home's or a schedule's folder lives."""
    with suppress(FileNotFoundError, ValueError):
        return Process(*json.loads((folder / SERVER).read_bytes())).alive()
    return False


def is_on(deployment: DeploymentResponse) -> bool:
    """Return whether a deployment is not paused and has an active schedule."""
    return not deployment.paused and any(schedule.active for schedule in deployment.schedules)


def crons_of(deployment: DeploymentResponse) -> list[Cron]:
    """Return a deployment's cron schedules, leaving out those of other kinds."""
    times = [entry.schedule for entry in deployment.schedules]
    crons = [when for when in times if isinstance(when, CronSchedule)]
    return [Cron(when.cron, when.timezone or "UTC") for when in crons]
