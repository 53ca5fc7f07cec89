"""The opening and the closing of a run, inside the flow."""

import errno
import logging
import platform
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Any
from uuid import UUID

import psutil
from mlflow.exceptions import MlflowException
from prefect import get_run_logger
from prefect.runtime import flow_run

from ... import InputError, RunError, __version__
from ...data.sources.address import shown
from ...infra.home import Home
from ...infra.prefect_api import add_link, page_of, rename, wait_for_history
from ...infra.processes import catching_signals
from ...infra.tracking.client import connect, experiment_id, outages_as_connection_errors
from ...infra.tracking.tracker import Tracker
from ..recipe.layers import to_yaml
from ..recipe.loading import load_recipe
from ..reports.presentation import description, link_of, parameters
from ..terminal import Terminal
from .context import Finished, Run
from .record import DONE, FAILED, STOPPED, WRONG_INPUT, Record, all_records
from .recovery import MLFLOW_STATUS, RESERVE, end_leftovers, leaving_a_trail, recover
from .supervisor import divert_output, terminal_of_child

LIBRARIES = ("torch", "ray", "prefect", "mlflow", "pyarrow", "sentencepiece", "sacrebleu")
RESERVE_BYTES = 4 << 20
OUTAGE_SECONDS = 600  # how long a run that is done waits for MLflow to come back


@contextmanager
def open_run(recipe: dict[str, Any], home: Home, name: str | None) -> Iterator[Run]:
    record = Record.load(home.runs / name) if name else _record_of_deployed_run(recipe, home)
    record.flow_run_id = flow_run.id
    terminal = terminal_of_child() if name else divert_output(record)
    with ExitStack() as stack:
        scratch = stack.enter_context(leaving_a_trail(record))
        run = Run(record, record.cluster(scratch), Tracker(), terminal)
        run.log = get_run_logger()
        stack.enter_context(catching_signals(run.ask_to_stop))
        stack.enter_context(_warnings_shown(run))
        with _tracked(run):
            yield run


@contextmanager
def open_trial(record: Record, sweep: Run) -> Iterator[Run]:
    """A run within a sweep, whose cluster it shares and with which it stops."""
    record.flow_run_id = flow_run.id
    record.save()
    with record.log.open("a", encoding="utf-8", errors="replace") as log:
        run = Run(record, sweep.cluster, Tracker(), Terminal(log))
        run.log, run.sweep = get_run_logger(), sweep
        try:
            with _tracked(run):
                yield run
        except Exception:
            traceback.print_exc(file=log)
            raise
        finally:
            record.settled = True  # it has no processes of its own
            record.save()


@contextmanager
def _tracked(run: Run) -> Iterator[None]:
    record = run.record
    with ExitStack() as stack:
        stack.callback(_close, run)
        try:
            record.save()
            stack.enter_context(_room_to_end(record))
            _start_tracking(run)
            with suppress(Finished):
                yield
            record.state, record.exit_status = "finished", DONE
        except BaseException as error:
            _record_failure(run, error)
            raise


def _record_of_deployed_run(recipe: dict[str, Any], home: Home) -> Record:
    """Prefect's Retry button starts the same flow run again, which finds its record."""
    home.create()
    record = next((r for r in all_records(home) if r.flow_run_id == flow_run.id), None)
    if record:
        end_leftovers(record)
        record.begin_again()
    else:
        record = Record.new(home, load_recipe(recipe))
        rename(UUID(flow_run.id), record.name)
    record.save()
    recover(home, Terminal())  # only now, or it would mark this very flow run as crashed
    return record


@contextmanager
def _room_to_end(record: Record) -> Iterator[None]:
    """Hold some space back, so that even on a full disk the run can record how it ended."""
    reserve = record.folder / RESERVE
    try:
        reserve.write_bytes(bytes(RESERVE_BYTES))
        yield
    finally:
        reserve.unlink(missing_ok=True)


def _start_tracking(run: Run) -> None:
    record, recipe = run.record, run.recipe
    try:
        with outages_as_connection_errors():
            client = connect(run.home)
            if record.run_id:
                client.update_run(record.run_id, "RUNNING")
            else:
                record.experiment_id = experiment_id(client, run.home, recipe.name)
                created = client.create_run(record.experiment_id, run_name=record.name)
                record.run_id = created.info.run_id
    except MlflowException as error:
        raise RunError(
            f"MLflow refused the run: {error.message} Check MLFLOW_TRACKING_URI."
        ) from error
    record.save()
    run.tracker = tracker = Tracker(client, str(record.run_id))
    tracker.parameters(parameters(recipe), record.attempt)
    tracker.text("recipe.yaml", to_yaml(record.recipe))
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
    if run.sweep:
        tracker.tags({"mlflow.parentRunId": run.sweep.record.run_id, "sweep.trial": record.trial})
    _describe(run)
    run.log.info("In MLflow: %s", link := link_of(record))
    add_link(link, "This run in MLflow")


def _describe(run: Run) -> None:
    prefect = shown(page_of(str(run.record.flow_run_id)))
    run.tracker.tags({"mlflow.note.content": description(run.record, prefect)})


def _record_failure(run: Run, error: BaseException) -> None:
    record = run.record
    if isinstance(error, InputError):
        record.end("failed", str(error), WRONG_INPUT)
    elif not isinstance(error, Exception) or run.stop_cause:
        record.end("stopped", run.stop_cause or "Stopped by a signal.", STOPPED)
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause = (
            f"The disk is full: could not write {error.filename}. All that was saved before is "
            "intact. `attnflow gc` frees space."
        )
        record.end("failed", cause, FAILED)
    else:
        plain = isinstance(error, RunError | OSError)
        record.end("failed", str(error) if plain else f"{type(error).__name__}: {error}", FAILED)


def _close(run: Run) -> None:
    record, tracker = run.record, run.tracker
    tracker.tags({"cause": record.cause or ""})
    _describe(run)
    tracker.finish(MLFLOW_STATUS[record.state])
    if not _delivered(run):
        run.terminal.warn(f"MLflow does not answer. `attnflow retry {record.name}` logs the rest.")
    for refusal in tracker.refused:
        run.terminal.warn(f"MLflow refused part of the record: {refusal}")
    record.save()
    with suppress(OSError):
        record.share()
    if run.sweep is None:
        run.cluster.close()
    with suppress(Exception):
        wait_for_history(UUID(record.flow_run_id), run.tasks)


def _delivered(run: Run) -> bool:
    started = time.monotonic()
    while run.tracker.pending:
        patient = run.record.state == "finished" and not run.stop_cause
        if time.monotonic() - started > (OUTAGE_SECONDS if patient else 10):
            return False
        time.sleep(0.05)
    return True


@contextmanager
def _warnings_shown(run: Run) -> Iterator[None]:
    """What the readers and sources warn of belongs on the terminal, not only in the log."""

    class Shown(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            run.terminal.warn(record.getMessage())

    logger, handler = logging.getLogger("attnflow.data"), Shown(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
