"""Schedules: a deployment for each recipe name, and who serves it."""

import json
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
from ...infra.home import Home
from ...infra.processes import Process
from ...infra.storage.folder import Folder
from ..orchestration import deployments, notifications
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
            check_registered_name(recipe, registry)  # as each run does again


def deploy(
    recipe: dict[str, Any], cron: Cron, home: Home, pool: str | None = None, keep: int | None = None
) -> DeploymentResponse:
    """With a pool, each run is left to its workers, which use their own ATTNFLOW_HOME."""
    when = CronSchedule(cron=cron.expression, timezone=cron.timezone)
    schedules = [DeploymentScheduleCreate(schedule=when, active=True)]
    with get_client(sync_client=True) as client:
        if pool and pool not in [each.name for each in client.read_work_pools()]:
            raise InputError(f"There is no work pool {pool}. `prefect work-pool create` makes one.")
        return client.read_deployment(_deploy(recipe, schedules, False, home, pool, keep))


def _deploy(
    recipe: dict[str, Any],
    schedules: list[DeploymentScheduleCreate],
    paused: bool,
    home: Home,
    pool: str | None,
    keep: int | None,
) -> UUID:
    return deployments.deploy(
        recipe["name"],
        recipe,
        keep,
        description=as_markdown(recipe["description"]) or None,
        schedules=schedules,
        paused=paused,
        tags=[] if pool else [deployments.tag_of(home)],
        path=None if pool else str(home.path),
        work_pool_name=pool,
    )


def adopt_old(home: Home, server_is_own: bool) -> None:
    """Deploy again the schedules of a home that has moved, and those that name their home in a
    parameter, as the first release's do. Bring their notifications up to date."""
    for old in deployments.all_deployments():
        named, tagged = old.parameters.get("home"), deployments.tag_of(home) in old.tags
        was = named or old.path or str(home.path)
        moved = tagged and was != str(home.path)
        if moved or (named and (server_is_own or named == str(home.path))):
            recipe = home.moved(deployments.revealed(old.parameters["recipe"], old), Path(was))
            kept = [
                DeploymentScheduleCreate(schedule=s.schedule, active=s.active)
                for s in old.schedules
            ]
            _deploy(recipe, kept, old.paused, home, None, old.parameters.get("keep"))
        if deployments.is_schedule(old) and (tagged or old.work_pool_name):
            notifications.bring_up_to_date(old)


def find(name: str) -> DeploymentResponse | None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        found = client.read_deployment_by_name(f"{deployments.FLOW}/{name}")
        return found if deployments.is_schedule(found) else None
    return None


def pause(name: str) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.pause_deployment(client.read_deployment_by_name(f"{deployments.FLOW}/{name}").id)


def remove(name: str) -> None:
    if (deployment := find(name)) is None:
        raise InputError(f"There is no schedule {name}. `attnflow schedule --list` shows them.")
    notifications.take_down(deployment)
    deployments.delete(deployment)


def begin_serving(folder: Path) -> None:
    Folder.at(folder).write(SERVER, json.dumps(Process.current()).encode())


def is_served(folder: Path) -> bool:
    with suppress(FileNotFoundError, ValueError):
        return Process(*json.loads((folder / SERVER).read_bytes())).alive()
    return False


def is_on(deployment: DeploymentResponse) -> bool:
    return not deployment.paused and any(each.active for each in deployment.schedules)


def crons_of(deployment: DeploymentResponse) -> list[Cron]:
    crons = [s.schedule for s in deployment.schedules if isinstance(s.schedule, CronSchedule)]
    return [Cron(each.cron, each.timezone or "UTC") for each in crons]
