"""Schedules: a deployment for each recipe name, and who serves it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..infra import offline  # noqa: F401

# isort: split
from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound

from .. import InputError
from ..infra.home import Home
from ..infra.processes import Process
from ..infra.storage.folder import Folder
from . import deployments
from .recipe.cron import Cron
from .reports.presentation import as_markdown

SERVER = "server.json"  # names the process that serves: `ui` for a home, `schedule` for a schedule


def deploy(recipe: dict[str, Any], cron: Cron, home: Home, pool: str | None = None) -> None:
    """With a pool, each run is left to its workers, which use their own ATTNFLOW_HOME."""
    with get_client(sync_client=True) as client:
        if pool and pool not in [each.name for each in client.read_work_pools()]:
            raise InputError(f"There is no work pool {pool}. `prefect work-pool create` makes one.")
    when = CronSchedule(cron=cron.expression, timezone=cron.timezone)
    _deploy(recipe, [DeploymentScheduleCreate(schedule=when, active=True)], False, home, pool)


def _deploy(
    recipe: dict[str, Any],
    schedules: list[DeploymentScheduleCreate],
    paused: bool,
    home: Home,
    pool: str | None,
) -> None:
    deployments.deploy(
        recipe["name"],
        recipe,
        description=as_markdown(recipe["description"]) or None,
        schedules=schedules,
        paused=paused,
        tags=[] if pool else [deployments.tag_of(home)],
        path=None if pool else str(home.path),
        work_pool_name=pool,
    )


def adopt_old(home: Home, server_is_own: bool) -> None:
    """Deploy again the schedules of a home that has moved, and those that name their home in a
    parameter, as the first release's do."""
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
            _deploy(recipe, kept, old.paused, home, None)


def find(name: str) -> DeploymentResponse | None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        found = client.read_deployment_by_name(f"{deployments.FLOW}/{name}")
        return found if "recipe" in found.parameters else None
    return None


def pause(name: str) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.pause_deployment(client.read_deployment_by_name(f"{deployments.FLOW}/{name}").id)


def remove(name: str) -> None:
    if (deployment := find(name)) is None:
        raise InputError(f"There is no schedule {name}. `attnflow schedule --list` shows them.")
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


def listing(home: Home) -> list[str]:
    lines = []
    for each in filter(lambda one: "recipe" in one.parameters, deployments.all_deployments()):
        served = each.status == "READY"  # Prefect's word lags by minutes, so we prefer our own
        if deployments.tag_of(home) in each.tags:
            served = is_served(home.schedules / each.name) or is_served(home.path)
        where = "served" if served else "not running: start `attnflow schedule` again"
        where = f"on the pool {each.work_pool_name}" if each.work_pool_name else where
        when = ", ".join(map(str, crons_of(each)))
        lines.append(f"{each.name}  {when}  {where if is_on(each) else 'paused'}")
    return lines
