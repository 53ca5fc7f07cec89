"""The opening and the closing of a run's record in MLflow."""

import platform
import time
from importlib.metadata import version

import psutil

from .. import RunError, __version__
from ..data.sources.address import without_secrets
from ..infra.home import Home
from ..infra.tracking.tracker import Tracker
from .context.stop import StopRequest
from .recipe.layers import to_yaml
from .recipe.schema import Recipe
from .records.record import Record
from .reports.presentation import description, parameters
from .terminal import Terminal

LIBRARIES = ("torch", "ray", "prefect", "mlflow", "pyarrow", "sentencepiece", "sacrebleu")
OUTAGE_SECONDS = 600  # how long a run that is done waits for MLflow to come back
STATUS = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED", "crashed": "KILLED"}


def start_tracking(record: Record, prefect_link: str) -> Tracker:
    from mlflow.exceptions import MlflowException

    from ..infra.tracking.client import connect, experiment_id, outages_as_connection_errors

    home, recipe = Home(record.home), Recipe.model_validate(record.recipe)
    try:
        with outages_as_connection_errors():
            client = connect(home)
            if record.run_id:
                client.update_run(record.run_id, "RUNNING")
            else:
                record.experiment_id = experiment_id(client, home, recipe.name)
                created = client.create_run(record.experiment_id, run_name=record.name)
                record.run_id = created.info.run_id
    except MlflowException as error:
        raise RunError(
            f"MLflow refused the run: {error.message} Check MLFLOW_TRACKING_URI."
        ) from error
    record.save()
    tracker = Tracker(client, str(record.run_id))
    tracker.parameters(parameters(recipe), record.attempt)
    tracker.text("recipe.yaml", to_yaml(without_secrets(record.recipe)))
    tracker.tags(
        {
            "mlflow.source.name": "attnflow",
            "prefect.flow_run_id": record.flow_run_id,
            "attempts": record.attempt,
            "cause": "",
            "mlflow.note.content": description(record, prefect_link),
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


def finish_tracking(
    tracker: Tracker, record: Record, prefect_link: str, terminal: Terminal, stop: StopRequest
) -> None:
    note = description(record, prefect_link)
    tracker.tags({"cause": record.cause or "", "mlflow.note.content": note})
    tracker.finish(STATUS[record.state])
    started = time.monotonic()
    while tracker.pending:
        patient = record.state == "finished" and not stop.cause
        if time.monotonic() - started > (OUTAGE_SECONDS if patient else 10):
            terminal.warn(f"MLflow does not answer. `attnflow retry {record.name}` logs the rest.")
            break
        time.sleep(0.05)
    for refusal in tracker.refused:
        terminal.warn(f"MLflow refused part of the record: {refusal}")
