"""Runs a run's stages as Prefect tasks, and keeps the record of each."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import UUID

from prefect import State, Task, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import task_run
from prefect.states import Cancelled, Completed

from ... import Stopped
from ...infra.cluster.connection import Cluster
from ...infra.outages import is_outage
from ...infra.prefect_api import Artifacts, wait_for_task
from ...infra.tracking.tracker import Point, Tracker
from ..console.terminal import Terminal, duration
from ..records.record import Record, StageRecord
from ..reports.presentation import as_markdown
from .cache import Cache
from .log import StageLog
from .queue_slot import Turn
from .stage import CONTEXT, WITHIN_TASK, Context, Stage, setting
from .stop import StopRequest


class Finished(Exception):
    """The stage that `--until` names is done."""


@dataclass
class StageRunner:
    record: Record
    cluster: Cluster
    terminal: Terminal
    stop: StopRequest
    tracker: Tracker = field(default_factory=Tracker)
    artifacts: Artifacts = field(default_factory=Artifacts)
    last_task: str | None = None

    def __post_init__(self) -> None:
        self.turn = Turn(self.record, self.cluster, self.stop)

    def __call__(self, stage: Stage, /, *arguments: Any, **keywords: Any) -> Any:
        self.stop.check()
        entry = self.record.stages[stage.name] = StageRecord()
        self.record.save()
        with setting(WITHIN_TASK, partial(self._attempt, stage, entry, self.turn.clock())):
            state = Task.__call__(stage, *arguments, **keywords)
        if state.is_cancelled():
            raise Stopped(state.message)
        if stage.name == self.record.until:
            raise Finished
        return state.result()

    def context(self, stage: Stage, logger: Any, cache: type[Cache] = Cache) -> Context:
        record, entry = self.record, self.record.stages[stage.name]
        log = StageLog(stage.name, entry, self.terminal, self.tracker, logger, self.artifacts)
        turn, wait = self.turn, partial(self.turn.wait, stage.name, log.note)
        store = cache(stage.name, stage.key_version, record, self.stop, log.note, wait)
        engines = self.cluster, self.tracker
        return Context(record, record, turn.compute, store, *engines, log, self.stop, turn)

    def _attempt(
        self, stage: Stage, entry: StageRecord, started: float, work: Callable[[], Any]
    ) -> State[Any]:
        """One try of the task. To Prefect, an error that is no Exception would be a crash."""
        context, self.last_task = self.context(stage, get_run_logger()), task_run.id
        try:
            with setting(CONTEXT, context):
                self.stop.check()
                result = work()
        except Stopped as stop:
            return Cancelled(message=str(stop))
        except Exception as error:
            if is_outage(error) and self.stop.cause:
                return Cancelled(message=self.stop.cause)
            if is_outage(error) and task_run.run_count <= stage.retries:
                context.log.note(f"trying again after: {error}")
            raise
        finally:
            entry.seconds = round(self.turn.clock() - started, 2)
            if stage.always:  # what it has done outside the store stands, even if it then fails
                self._keep_results(context.log)
        self._completed(context)
        name = "Cached" if entry.state == "cached" else "Completed"
        return Completed(name=name, message=entry.summary, data=result)

    def _completed(self, context: Context) -> None:
        log, name, entry = context.log, context.log.stage, context.log.entry
        entry.state = "ran" if context.cache.made_something else "cached"
        self._keep_results(log)
        context.cache.rerun_begun()
        self.terminal.stage(name, entry.state, entry.seconds, entry.summary)
        log.logger.info("%s in %s: %s", entry.state, duration(entry.seconds), entry.summary)
        lines = [as_markdown(each) for each in (entry.summary, entry.path or "")]
        about = f"{name}: {lines[0]}"
        self.artifacts.send(create_markdown_artifact, "\n\n".join(lines), description=about)
        if log.has_bar:
            self.artifacts.progress(name, 100, lines[0])
        self.tracker.points([Point(f"seconds/{name}", entry.seconds, self.record.attempt - 1)])
        self.tracker.tags({f"stage.{name}": entry.state})

    def _keep_results(self, log: StageLog) -> None:
        for key, value in log.results.items():
            setattr(self.record, key, value)

    def close(self) -> None:
        with suppress(Exception):
            self.artifacts.close()
            if self.last_task:
                wait_for_task(UUID(self.record.flow_run_id), UUID(self.last_task))
