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
    """Return the facts of every schedule on the Prefect server, in the order of their names."""
    by_name = sorted(deployments.all_deployments(), key=lambda deployment: deployment.name)
    return [
        _describe_schedule(schedule, home)
        for schedule in by_name
        if deployments.is_schedule(schedule)
    ]


def _describe_schedule(schedule: DeploymentResponse, home: Home) -> Facts:
    """Return a schedule's times, who serves it, its recent runs and its model's champion."""
    is_ours = deployments.tag_of(home) in schedule.tags
    is_on = schedules.is_on(schedule)
    crons = schedules.crons_of(schedule)
    served = schedule.status == "READY"
    if is_ours:  # Prefect's status lags by minutes, so our own files count.
        served = any(map(schedules.is_served, (home.schedules / schedule.name, home.path)))
    due = min((cron.next() for cron in crons if is_on), default=None)
    alerts.mark_untold(schedule)
    facts: Facts = {
        "name": schedule.name,
        "crons": [vars(cron) for cron in crons],
        "pool": schedule.work_pool_name,
        "paused": not is_on,
        "served": served,
        "next_run": due.isoformat() if due else None,
        **_recent_runs(schedule),
    }
    try:
        with using_services(home.schedules / schedule.name) if is_ours else nullcontext():
            return facts | {"champion": _describe_champion(schedule.name, home)}
    except (ConnectionError, RunError) as error:
        return facts | {"champion": None, "error": without_secrets(str(error))}


def _recent_runs(schedule: DeploymentResponse) -> Facts:
    """Return a schedule's last ended run, its active runs, and those that nobody was told of."""
    conditions: Any = {
        "deployment_id": {"any_": [schedule.id]},
        "expected_start_time": {"before_": datetime.now(UTC)},
    }
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(
            flow_run_filter=FlowRunFilter(**conditions), sort=FlowRunSort.EXPECTED_START_TIME_DESC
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
    """Return the word for how a flow run has ended, from its tags or else from its state."""
    if MISSED_TAG in run.tags:
        return "missed"
    by_state = BY_STATE.get(run.state_type or "", "failed")
    return next((tag for tag in run.tags if tag in OUTCOMES), by_state)


def _describe_champion(name: str, home: Home) -> Facts | None:
    """Return the version, validation score and age of a registered model's champion, or None."""
    if not home.has_tracking:
        return None
    with open_registry(home, name) as registry:
        version = registry.champion()
        if version is None:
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
    """Return the lines that `schedule --list` prints for the facts of one schedule."""
    where = "served" if facts["served"] else "not running: start `attnflow schedule` again"
    if facts["pool"]:
        where = f"on the pool {facts['pool']}"
        if not facts["served"]:
            where += ", which no worker serves"
    when = ", ".join(str(Cron(**cron)) for cron in facts["crons"])
    last = facts["last_run"]
    champion = facts["champion"]
    rows = [
        ("next", _format_time(facts["next_run"]) if facts["next_run"] else None),
        *(("now", _format_run(run, run["state"].lower())) for run in facts["active"]),
        ("last", _format_run(last, last["outcome"]) if last else None),
        ("champion", _format_champion(champion) if champion else facts.get("error")),
    ]
    if untold := facts["untold"]:
        newest = untold[-1]
        others = f" and {plural(len(untold) - 1, 'earlier run')}" if untold[1:] else ""
        rows.append(("alert", f"nobody was told of {newest['run']} ({newest['outcome']}){others}"))
    title = f"{facts['name']}  {when}  {'paused' if facts['paused'] else where}"
    return [title, *(f"  {label:<10}{text or 'none'}" for label, text in rows)]


def _format_time(iso: str) -> str:
    """Format an ISO time for a person, in this machine's time zone."""
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M %Z}"


def _format_run(run: Facts, state: str) -> str:
    """Format a run as one line, with its state, time, name and any cause."""
    cause = shorten(" ".join((run["cause"] or "").split()), 300)
    line = f"{state}, {_format_time(run['time'])}, {run['run']}"
    return f"{line}: {cause}" if cause else line


def _format_champion(champion: Facts) -> str:
    """Format a champion as one line, with its version, validation score and age."""
    metric = METRICS.get(champion["metric"])
    seconds = champion["age_seconds"]
    score = f", valid {metric.title} {metric.written(champion['score'])}" if metric else ""
    units = {"day": 86400, "hour": 3600, "minute": 60}
    unit = next((unit for unit, length in units.items() if seconds >= length), "minute")
    age = plural(max(seconds, 0) // units[unit], unit)
    return f"version {champion['version']}{score}, {age} old"
