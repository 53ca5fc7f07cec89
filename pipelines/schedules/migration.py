"""Brings the schedules that earlier releases stored in Prefect to today's form, once."""

from pathlib import Path
from uuid import UUID

from ...infra import offline  # noqa: F401

# isort: split
from prefect import get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.events.schemas.automations import AutomationCore

from ... import __version__
from ...infra.home import Home
from ...infra.storage.artifact import digest_of
from ..orchestration import deployments, notifications
from .managing import redeploy


def migrate_once(home: Home, shared_server: str | None) -> None:
    """Migrate a home's schedules, unless a file in the home says that this has been done.

    `shared_server` is the address of the Prefect server in use, or None for the home's own.
    """

    def migrate() -> str:
        _migrate(home, server_is_own=shared_server is None)
        return __version__

    server = digest_of(shared_server)[:8] if shared_server else "own"
    home.once(f"schedules-migrated-{server}", migrate)


def _migrate(home: Home, server_is_own: bool) -> None:
    """Replace each schedule's parameter `home` by the home's tag, and update its automation."""
    for deployment in filter(deployments.is_schedule, deployments.all_deployments()):
        named_home = deployment.parameters.get("home")
        if named_home and (server_is_own or named_home == str(home.path)):
            redeploy(deployment, home, was=Path(named_home))
        if deployments.tag_of(home) in deployment.tags or deployment.work_pool_name:
            _update_automation(deployment)


def _update_automation(schedule: DeploymentResponse) -> None:
    """Have a stored schedule's alerts carry their cause, and be tried again until they arrive."""
    automation = notifications.automation_of(schedule)
    if automation is None:
        return
    for action in automation["actions"]:
        if action["type"] == "send-notification":
            notifications.give_default_message(UUID(action["block_document_id"]))
    expected = automation["trigger"].get("expect")
    if expected and notifications.AGAIN not in expected:
        expected.append(notifications.AGAIN)
        with get_client(sync_client=True) as client:
            client.update_automation(automation["id"], AutomationCore.model_validate(automation))
