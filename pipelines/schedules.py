"""Schedules: Prefect deployments of the flow, one for each recipe name."""

import logging
import signal
from typing import Any

import prefect
from prefect.client.schemas.filters import FlowFilter, FlowFilterName
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron as PrefectCron
from prefect.types.entrypoint import EntrypointType

from .. import InputError
from ..infra.home import Home
from .flow import text_to_model
from .recipe.cron import Cron
from .recipe.schema import Recipe


def serve(recipe: Recipe, cron: Cron, home: Home) -> None:
    """Start each run from this process, until it is stopped."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` leaves it ignored
    logging.getLogger("prefect").setLevel(logging.WARNING)
    deployment = _deployment(recipe, cron, {"home": str(home.path)})
    prefect.serve(deployment, print_starting_message=False)


def deploy(recipe: Recipe, cron: Cron, pool: str) -> None:
    """Leave each run to a pool's workers, which use their own ATTNFLOW_HOME."""
    with prefect.get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"There is no work pool {pool}. `prefect work-pool create` makes one."
            ) from None
    _deployment(recipe, cron, {}).apply(work_pool_name=pool, _sync=True)  # type: ignore[call-arg]


def listing() -> list[str]:
    lines = []
    for deployment in _deployments():
        crons = [s.schedule for s in deployment.schedules if isinstance(s.schedule, CronSchedule)]
        when = ", ".join(str(Cron(each.cron, each.timezone or "UTC")) for each in crons)
        active = not deployment.paused and any(each.active for each in deployment.schedules)
        where = (
            f"on the pool {deployment.work_pool_name}" if deployment.work_pool_name else "served"
        )
        lines.append(f"{deployment.name}  {when}  {where if active else 'paused'}")
    return lines


def remove(name: str) -> None:
    deployment = next((each for each in _deployments() if each.name == name), None)
    if deployment is None:
        raise InputError(f"There is no schedule {name}. `attnflow schedule --list` shows them.")
    with prefect.get_client(sync_client=True) as client:
        client.delete_deployment(deployment.id)


def _deployments() -> list[DeploymentResponse]:
    ours = FlowFilter(name=FlowFilterName(any_=[text_to_model.name]))
    found: list[DeploymentResponse] = []
    with prefect.get_client(sync_client=True) as client:
        while page := client.read_deployments(flow_filter=ours, offset=len(found)):
            found += page
    return found


def _deployment(recipe: Recipe, cron: Cron, parameters: dict[str, Any]) -> RunnerDeployment:
    # A run that is due while the last one still trains is dropped: the next will see its data.
    one_at_a_time = ConcurrencyLimitConfig(
        limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
    )
    return RunnerDeployment.from_flow(
        text_to_model,
        name=recipe.name,
        description=recipe.description or None,
        schedule=PrefectCron(cron.expression, timezone=cron.timezone),
        parameters={"recipe": recipe.document(), **parameters},
        concurrency_limit=one_at_a_time,
        paused=False,
        entrypoint_type=EntrypointType.MODULE_PATH,  # our files' paths differ from place to place
    )
