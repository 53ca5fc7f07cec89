"""Runs a run's stages as Prefect tasks, and keeps the record of each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

from ...infra import offline  # noqa: F401

# isort: split
from prefect import State, Task, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run
from prefect.states import Cancelled, Completed

from ... import Stopped
from ...infra.cluster.connection import Cluster
from ...infra.home import Home
from ...infra.outages import is_outage
from ...infra.prefect_api import Artifacts, wait_for_task
from ...infra.tracking.tracker import OUTAGE_SECONDS, Point, Tracker
from ..console.terminal import Terminal, duration
from ..recipe.schema import Recipe
from ..records.handover import handover_files
from ..records.record import Record, StageRecord
from ..reports.presentation import as_markdown
from .cache import Cache, CacheListener
from .executor import Executor, RayExecutor
from .log import StageLog
from .queue_slot import QueueSlot
from .report import StageResult
from .stage import Stage
from .stop import StopRequest
from .workspace import RunInfo, Workspace

P = ParamSpec("P")
T = TypeVar("T")

RETRY_SECONDS = [2.0, 10.0, 30.0]  # the pause before each further try of a stage, in an outage


class Finished(Exception):
    """The stage that `--until` names is done."""


def as_task(stage: Stage[..., Any], attempt: Callable[..., Any]) -> Task[..., Any]:
    """Return a Prefect task, named after the stage, that calls `attempt` with the stage's inputs.

    Prefect tries the task again only after an outage.
    """

    @wraps(stage.function)
    def function(*args: Any, **kwargs: Any) -> Any:
        return attempt(*args, **kwargs)

    whole = signature(stage.function)
    _workspace, *inputs = whole.parameters.values()
    function.__signature__ = whole.replace(parameters=inputs)  # type: ignore[attr-defined]
    return Task(
        function,
        task_run_name=stage.name,
        version=str(stage.version),
        cache_policy=NO_CACHE,  # The store is the cache.
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=lambda _task, _run, state: is_outage(state.data),
    )


def describe_run(record: Record) -> RunInfo:
    """Return what a stage may know of the run that has this record."""
    return RunInfo(
        name=record.name,
        recipe=record.recipe,
        folder=record.folder,
        command=record.repeat(),
        attempt=record.attempt,
        run_id=record.run_id,
        experiment_id=record.experiment_id,
        has_won=bool(record.won),
        is_unchosen_trial=bool(record.sweep and record.until),
    )


@dataclass
class _RecordingListener(CacheListener):
    """Ties a stage's cache to the run's record and to its slot in the queue."""

    log: StageLog
    queue_slot: QueueSlot

    def before_making(self) -> None:
        """Wait for the run's slot in the queue, if this stage needs it."""
        self.queue_slot.wait(self.log.stage, self.log.note)

    def waiting(self, message: str) -> None:
        """Show whom the stage waits for."""
        self.log.note(message)

    def using(self, folders: Sequence[str]) -> None:
        """Add these folders to those that the record keeps from `gc`."""
        record = self.log.record
        new = [name for name in dict.fromkeys(folders) if name not in record.uses]
        if new:
            record.uses += new
            record.share()

    def rerun_begun(self) -> None:
        """Take the stage off the record's list of those to run again, and save the record."""
        record = self.log.record
        record.rerun = [name for name in record.rerun if name != self.log.stage]
        record.save()


@dataclass
class StageRunner:
    """Runs each stage that it is called with as a Prefect task, and records its report."""

    record: Record
    cluster: Cluster
    terminal: Terminal
    stop: StopRequest
    tracker: Tracker = field(default_factory=Tracker)
    artifacts: Artifacts = field(default_factory=Artifacts)
    last_task: str | None = None

    def __post_init__(self) -> None:
        self.queue_slot = QueueSlot(self.record, self.cluster, self.stop)
        self.executor: Executor = RayExecutor(self.cluster, self.queue_slot)
        self._given_recipe = self.record.recipe  # A stage may replace the record's.

    def __call__(self, stage: Stage[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run the stage on these inputs and return its value. Raise `Finished` after `--until`."""
        self.stop.check()
        self.record.stages[stage.name] = StageRecord()
        self.record.save()
        started = self.queue_slot.clock()

        def attempt(*args: Any, **kwargs: Any) -> State[Any]:
            return self._attempt(stage, started, lambda space: stage(space, *args, **kwargs))

        pinned = self.record.checksums | self.record.weights
        state = as_task(stage, attempt)(*args, **kwargs)
        if pinned != self.record.checksums | self.record.weights:
            self.hand_over()
        if state.is_cancelled():
            raise Stopped(state.message)
        if stage.name == self.record.until:
            raise Finished
        return cast(T, state.result())

    def hand_over(self) -> None:
        """Log the run's recipe and code to MLflow, with the checksums of what it has read."""
        recipe = Recipe.model_validate(self._given_recipe).document()  # with all of today's keys
        for name, content in handover_files(recipe, self.record).items():
            self.tracker.file(name, content)

    def _workspace(self, stage: Stage[..., Any], log: StageLog) -> Workspace:
        """Return the workspace for one try of a stage."""
        record = self.record
        listener = _RecordingListener(log, self.queue_slot)
        rerunning = stage.name in record.rerun
        return Workspace(
            home=Home(record.home),
            run=describe_run(record),
            resolved=record,  # The resolved inputs are a part of the record, and are saved with it.
            compute=self.queue_slot.compute,
            cache=Cache(record.store(), stage.name, stage.version, self.stop, listener, rerunning),
            executor=self.executor,
            live=log,
            stop=self.stop,
        )

    def _attempt(
        self, stage: Stage[..., Any], started: float, work: Callable[[Workspace], StageResult[Any]]
    ) -> State[Any]:
        """Try a stage once, within its Prefect task, and return the state that the task ends in.

        A stop is returned as a state: to Prefect, an error that is no Exception is a crash.
        """
        self.last_task = task_run.id
        log = StageLog(
            stage.name, self.record, self.terminal, self.tracker, get_run_logger(), self.artifacts
        )
        workspace = self._workspace(stage, log)
        try:
            self.stop.check()
            if stage.always:
                self.tracker.wait(OUTAGE_SECONDS, self.stop.check)
            result = work(workspace)
            log.send(result.report)
            if result.rejection:
                raise result.rejection
        except Stopped as stop:
            return Cancelled(message=str(stop))
        except Exception as error:
            if is_outage(error) and self.stop.cause:
                return Cancelled(message=self.stop.cause)
            if is_outage(error) and task_run.run_count <= len(RETRY_SECONDS):
                log.note(f"trying again after: {error}")
            raise
        finally:
            log.entry.seconds = round(self.queue_slot.clock() - started, 2)
        log.entry.state = "ran" if workspace.cache.made_something else "cached"
        workspace.cache.rerun_begun()  # This also saves the record.
        self._announce_completion(log)
        name = "Cached" if log.entry.state == "cached" else "Completed"
        return Completed(name=name, message=log.entry.summary, data=result.value)

    def _announce_completion(self, log: StageLog) -> None:
        """Give a finished stage its line on the terminal, in Prefect and in MLflow."""
        name = log.stage
        entry = log.entry
        self.terminal.stage(name, entry.state, entry.seconds, entry.summary)
        log.logger.info("%s in %s: %s", entry.state, duration(entry.seconds), entry.summary)
        summary = as_markdown(entry.summary)
        page = f"{summary}\n\n{as_markdown(entry.path or '')}"
        self.artifacts.send(create_markdown_artifact, page, description=f"{name}: {summary}")
        if log.has_bar:
            self.artifacts.progress(name, 100, f"{name}: {summary}")
        self.tracker.points([Point(f"seconds/{name}", entry.seconds, self.record.attempt - 1)])
        self.tracker.tags({f"stage.{name}": entry.state})

    def close(self) -> None:
        """Wait until Prefect has every artifact and the last task's state, ignoring any failure."""
        with suppress(Exception):
            self.artifacts.close()
            if self.last_task:
                wait_for_task(UUID(self.record.flow_run_id), UUID(self.last_task))
