"""The opening and the closing of a run's record in MLflow."""

import platform
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import TYPE_CHECKING

import psutil

from ... import RunError, __version__
from ...data.sources.address import without_secrets
from ...infra.home import Home
from ...infra.tracking.tracker import OUTAGE_SECONDS, Tracker
from ...model.metrics.names import headline, metric_for
from ..console.terminal import Terminal
from ..recipe.schema import Recipe
from ..records.record import Record
from ..registry.gates import check_registered_name
from ..reports.presentation import description, parameters
from ..reports.views import VIEW, saved_view, view_tag
from ..runner.stop import StopRequest

if TYPE_CHECKING:
    from mlflow import MlflowClient

LIBRARIES = ("torch", "ray", "prefect", "mlflow", "pyarrow", "sentencepiece", "sacrebleu")
STATUS = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED", "crashed": "KILLED"}


def start_tracking(record: Record, prefect_link: str, terminal: Terminal) -> Tracker:
    """Open the run in MLflow, log its settings and its machine, and return its tracker.

    A recipe whose name is registered for another task or direction is refused first.
    """
    from ...infra.tracking.client import connect
    from ...infra.tracking.errors import Refusal, plain_errors
    from ...infra.tracking.registry import Registry

    def warn(message: str) -> None:
        terminal.warn(without_secrets(message))

    home = Home(record.home)
    recipe = Recipe.model_validate(record.recipe)
    try:
        with plain_errors():
            client = connect(home)
            will_register = record.until in (None, "register") and not record.is_sweep
            if will_register:
                check_registered_name(recipe, Registry(client, recipe.name))
            _open_run(client, record, recipe, warn)
    except Refusal as refusal:
        advice = "Check MLFLOW_TRACKING_URI, and any token or password for it."
        raise RunError(f"{without_secrets(str(refusal))} {advice}") from refusal
    record.save()
    tracker = Tracker(client, str(record.run_id), warn)
    tracker.describe(description(record, prefect_link))
    tracker.parameters(parameters(recipe), record.attempt)
    tracker.tags(
        {
            "mlflow.source.name": "attnflow",
            "prefect.flow_run_id": record.flow_run_id,
            "attempts": record.attempt,
            "cause": "",
            "version.attnflow": __version__,
            "version.python": platform.python_version(),
            **{f"version.{library}": version(library) for library in LIBRARIES},
            "hardware.platform": platform.platform(),
            "hardware.cores": psutil.cpu_count(),
            "hardware.memory_gb": round(psutil.virtual_memory().total / 1e9),
        }
    )
    if record.sweep:
        sweep = Record.load(home.runs / record.sweep)
        tracker.tags({"mlflow.parentRunId": sweep.run_id, "sweep.trial": record.trial})
    return tracker


def _open_run(
    client: "MlflowClient", record: Record, recipe: Recipe, warn: Callable[[str], None]
) -> None:
    """Resume the record's MLflow run, or create a new one and put its id in the record."""
    from ...infra.tracking.client import is_active, open_experiment
    from ...infra.tracking.errors import Refusal, plain_errors

    experiment = open_experiment(client, Home(record.home), recipe.name, warn)
    if record.run_id and is_active(client, record.run_id):
        client.update_run(record.run_id, "RUNNING")
        return
    if record.run_id:
        warn("This run is no longer in MLflow, so it is logged there as a new one.")
    record.experiment_id = experiment.experiment_id
    record.run_id = client.create_run(record.experiment_id, run_name=record.name).info.run_id
    with suppress(Refusal), plain_errors():  # Not all who may log may change an experiment.
        if view_tag(VIEW) not in experiment.tags:
            client.set_experiment_tag(record.experiment_id, view_tag(VIEW), runs_view(recipe))
        record.has_view = True
        if record.is_sweep:
            view = _sweep_view(record, recipe)
            client.set_experiment_tag(record.experiment_id, view_tag(record.run_id), view)
            record.sweep_view = record.run_id


def runs_view(recipe: Recipe) -> str:
    """Return a saved view of MLflow's table of runs, with the main score of up to three sets."""
    return saved_view(_main_scores(recipe))


def _sweep_view(sweep: Record, recipe: Recipe) -> str:
    """Return a saved view with only the runs of a sweep, the best first."""
    scores = _main_scores(recipe)
    return saved_view(
        scores,
        sweep.name,
        searchFilter=f"tags.`mlflow.parentRunId` = '{sweep.run_id}'",
        orderByKey=f"metrics.`{scores[0]}`",
        orderByAsc=not metric_for(scores[0].rpartition("/")[2]).higher_is_better,
    )


def _main_scores(recipe: Recipe) -> list[str]:
    """Return the names in MLflow of the main score on the validation set and up to two others."""
    task = recipe.as_task()
    main = recipe.registry.metric or headline([*task.metrics, *task.likelihood_metrics])
    tests = ["test"] if recipe.data.test is None else recipe.data.test
    return [f"scores/{name}/{main}" for name in ("valid", *tests)][:3]


def finish_tracking(
    tracker: Tracker, record: Record, prefect_link: str, terminal: Terminal, stop: StopRequest
) -> None:
    """End the run in MLflow, wait for what is still queued, and warn of whatever is missing."""
    tracker.try_again()
    tracker.describe(description(record, prefect_link))
    tracker.tags({"cause": record.cause or ""})
    tracker.finish(STATUS[record.state])
    # Only a run that has finished waits out an outage.
    is_sent = record.state == "finished" and tracker.wait(OUTAGE_SECONDS, lambda: stop.cause)
    again = f"`attnflow retry {record.name}`"
    if not (is_sent or tracker.wait(10)):
        terminal.warn(f"MLflow does not answer. {again} logs the rest.")
    elif tracker.set_aside and tracker.deleted:
        terminal.warn(f"{again} logs this run in MLflow as a new one.")
    elif tracker.set_aside:
        _request, reason = tracker.set_aside[0]
        reason = without_secrets(reason)
        terminal.warn(f"MLflow lacks part of the record, which {again} sends again. {reason}")
