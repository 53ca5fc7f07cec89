"""What `attnflow schedule --list` says of each schedule, from Prefect and from MLflow."""

import time
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

from ...infra import offline  # noqa: F401

# isort: split
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort

from ... import RunError
from ...data.sources.address import without_secrets
from ...infra.home import Home
from ...model.metrics.names import METRICS, headline
from ..console.terminal import plural
from ..orchestration import deployments
from ..orchestration.events import MISSED_TAG, OUTCOMES
from ..records.services import using_services
from ..registry.gates import open_registry
from ..reports.presentation import shorten
from ..runs import alerts
from . import managing as schedules
from .cron import Cron

Facts = dict[str, Any]
# For a run that has no outcome among its tags: it is older than those, or its worker was lost.
BY_STATE = {"COMPLETED": "finished", "CANCELLED": "cancelled", "SCHEDULED": "missed"}


def overview(home: Home) -> list[Facts]:
    found = filter(deployments.is_schedule, deployments.all_deployments())
    return [_facts(each, home) for each in sorted(found, key=lambda each: each.name)]


def _facts(schedule: DeploymentResponse, home: Home) -> Facts:
    is_ours, is_on = deployments.tag_of(home) in schedule.tags, schedules.is_on(schedule)
    served, crons = schedule.status == "READY", schedules.crons_of(schedule)
    if is_ours:  # Prefect's word lags by minutes, so we prefer our own
        served = any(map(schedules.is_served, (home.schedules / schedule.name, home.path)))
    due = min((cron.next() for cron in crons if is_on), default=None)
    alerts.mark_untold(schedule)
    facts: Facts = {
        "name": schedule.name,
        "crons": [vars(cron) for cron in crons],
        "pool": schedule.work_pool_name,
        "paused": not is_on,
        "served": served,
        "next_run": due and due.isoformat(),
        **_runs(schedule),
    }
    try:
        with using_services(home.schedules / schedule.name) if is_ours else nullcontext():
            return facts | {"champion": _champion(schedule.name, home)}
    except (ConnectionError, RunError) as error:
        return facts | {"champion": None, "error": without_secrets(str(error))}


def _runs(schedule: DeploymentResponse) -> Facts:
    asked: Any = {
        "deployment_id": {"any_": [schedule.id]},
        "expected_start_time": {"before_": datetime.now(UTC)},
    }
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(
            flow_run_filter=FlowRunFilter(**asked), sort=FlowRunSort.EXPECTED_START_TIME_DESC
        )
    last = None
    active = []
    untold = []
    for run in sorted(runs, key=lambda run: run.state.timestamp if run.state else 0):
        if state := run.state:
            facts = {"run": run.name, "time": state.timestamp.isoformat(), "cause": state.message}
            if alerts.UNTOLD in run.tags:
                untold.append(facts | {"outcome": _outcome(run)})
            if state.is_final() or state.name == "Late":
                last = facts | {"outcome": _outcome(run)}
            elif not state.is_scheduled():
                active.append(facts | {"state": state.name})
    return {"last_run": last, "active": active, "untold": untold}


def _outcome(run: FlowRun) -> str:
    if MISSED_TAG in run.tags:
        return "missed"
    by_state = BY_STATE.get(run.state_type or "", "failed")
    return next((tag for tag in run.tags if tag in OUTCOMES), by_state)


def _champion(name: str, home: Home) -> Facts | None:
    if not home.has_tracking:
        return None
    with open_registry(home, name) as registry:
        if (version := registry.champion()) is None:
            return None
        valid = registry.logged_scores(version)
    metric = headline(valid) if valid else None
    return {
        "version": int(version.version),
        "metric": metric,
        "score": valid.get(metric or ""),
        "age_seconds": round(time.time() - version.creation_timestamp / 1000),
    }


def lines(facts: Facts) -> list[str]:
    where = "served" if facts["served"] else "not running: start `attnflow schedule` again"
    if facts["pool"]:
        where = f"on the pool {facts['pool']}" + ", which no worker serves" * (not facts["served"])
    when = ", ".join(str(Cron(**cron)) for cron in facts["crons"])
    last, champion = facts["last_run"], facts["champion"]
    rows = [
        ("next", facts["next_run"] and _time(facts["next_run"])),
        *(("now", _run(each, each["state"].lower())) for each in facts["active"]),
        ("last", last and _run(last, last["outcome"])),
        ("champion", _version(champion) if champion else facts.get("error")),
    ]
    if untold := facts["untold"]:
        newest = untold[-1]
        others = f" and {plural(len(untold) - 1, 'earlier run')}" if untold[1:] else ""
        rows.append(("alert", f"nobody was told of {newest['run']} ({newest['outcome']}){others}"))
    title = f"{facts['name']}  {when}  {'paused' if facts['paused'] else where}"
    return [title, *(f"  {label:<10}{text or 'none'}" for label, text in rows)]


def _time(iso: str) -> str:
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M %Z}"


def _run(run: Facts, state: str) -> str:
    cause = shorten(" ".join((run["cause"] or "").split()), 300)
    return f"{state}, {_time(run['time'])}, {run['run']}" + f": {cause}" * bool(cause)


def _version(champion: Facts) -> str:
    figure, seconds = METRICS.get(champion["metric"]), champion["age_seconds"]
    score = f", valid {figure.title} {figure.written(champion['score'])}" if figure else ""
    units = {"day": 86400, "hour": 3600, "minute": 60}
    unit = next((unit for unit, length in units.items() if seconds >= length), "minute")
    age = plural(max(seconds, 0) // units[unit], unit)
    return f"version {champion['version']}{score}, {age} old"
