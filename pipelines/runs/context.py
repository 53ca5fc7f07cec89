"""What a stage works with: the recipe, the store, the cluster, MLflow and the terminal."""

import logging
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from ... import Stopped
from ...infra.cluster.connection import Cluster
from ...infra.home import Home
from ...infra.processes import Process
from ...infra.storage.artifact import Artifact, Attempt, Slot, Spec, digest_of
from ...infra.storage.lease import lease
from ...infra.tracking.tracker import Point, Tracker
from ..recipe.schema import Recipe
from ..terminal import NAME_WIDTH, Terminal
from .record import Record, StageRecord

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")
StageFunction = Callable[Concatenate["Run", P], R]
Make = Callable[[Attempt], None]
Each = Callable[..., Iterable[Artifact]]  # like `map`


@dataclass(frozen=True)
class Stage:
    name: str
    version: int  # raise it when the same settings and inputs give another output


class Finished(Exception):
    """The stage that `--until` names is done."""


class WouldRun(Exception):
    """A dry run has come to something that it would have to make."""


class Run:
    def __init__(self, record: Record, cluster: Cluster, tracker: Tracker, terminal: Terminal):
        self.record, self.cluster, self.tracker, self.terminal = record, cluster, tracker, terminal
        self.recipe = Recipe.model_validate(record.recipe)
        self.home, self.store = Home(record.home), record.store()
        self.log: logging.Logger | logging.LoggerAdapter[logging.Logger] = logging.getLogger("run")
        self.stage = Stage("", 0)
        self.parent: Artifact | None = None  # the model to fine-tune, once `vocab` has found it
        self.task = self.recipe.as_task()  # `tokenize` adds a classifier's labels
        self.sweep: Run | None = None  # the run of the sweep that this is a part of
        self.tasks = 0  # how many Prefect has been told of
        minutes = self.recipe.compute.time_limit_minutes
        self._deadline = time.monotonic() + 60 * minutes if minutes else float("inf")
        self._signal: int | None = None
        self._built = False

    def perform(self, stage: Stage, work: Callable[[], R]) -> R:
        """Run a stage as a Prefect task, and keep the record of it."""
        from .tasks import as_task

        self.check()
        self.stage, self._built, started = stage, False, time.monotonic()
        entry = self.record.stages[stage.name] = StageRecord()
        self.record.save()
        self.tasks += 1
        try:
            result = as_task(stage.name, work, self)
        finally:
            entry.seconds = round(time.monotonic() - started, 2)
        entry.state = "ran" if self._built else "cached"
        self.record.rerun = [name for name in self.record.rerun if name != stage.name]
        self.record.save()
        self.terminal.stage(stage.name, entry.state, entry.seconds, entry.summary)
        self.log.info("%s %s: %s", stage.name, entry.state, entry.summary)
        self.tracker.points(
            [Point(f"seconds/{stage.name}", entry.seconds, self.record.attempt - 1)]
        )
        self.tracker.tags({f"stage.{stage.name}": entry.state})
        if stage.name == self.record.until:
            raise Finished
        return result

    def build(self, spec: Spec, make: Make, *, afresh: bool = False) -> Artifact:
        """The artifact that `spec` describes: from the store, or else from `make`.

        The spec is the key, so it must hold every setting and input that the result depends on.
        """
        return self.build_all([(spec, make)], afresh=afresh)[0]

    def build_all(
        self,
        jobs: Sequence[tuple[Spec, Make]],
        *,
        on_cluster: bool = False,
        on_gpu: bool = False,
        afresh: bool = False,
    ) -> list[Artifact]:
        keyed = [({"version": self.stage.version, **spec}, make) for spec, make in jobs]
        names = [f"{self.stage.name}/{digest_of(spec)}" for spec, _ in keyed]
        self.needs(*names)
        afresh = afresh or self.rerunning
        found = {name: None if afresh else Slot(self.store / name).find() for name in names}
        if missing := {
            name: job for name, job in zip(names, keyed, strict=True) if not found[name]
        }:
            each = self.map_on_gpus if on_gpu else self.map if on_cluster else map
            found |= self._make(missing, each, afresh)
        return [artifact for name in names if (artifact := found[name])]

    def _make(
        self, jobs: dict[str, tuple[Spec, Make]], each: Each, afresh: bool
    ) -> dict[str, Artifact]:
        with self.alone(digest_of(list(jobs))):
            slots = {name: Slot(self.store / name) for name in jobs}
            # Whoever we waited for has probably made them.
            done = {n: made for n, slot in slots.items() if not afresh and (made := slot.find())}
            todo = {name: (slots[name], *job) for name, job in jobs.items() if name not in done}
            if todo:
                self.did_work()
                done |= zip(todo, each(_publish, list(todo.values())), strict=True)
        return done

    def artifacts(self) -> list[Artifact]:
        """All that this stage has ever published to the store, unchecked."""
        folder = self.store / self.stage.name
        return [found for key in folder.children() if (found := Slot(folder / key).published())]

    def map(self, function: Callable[[T], R], items: Sequence[T], gpus: float = 0) -> list[R]:
        """Apply a function on the cluster, with a progress bar."""
        with self.terminal.progress(self.stage.name) as advance:

            def poll(done: int) -> None:
                self.check()
                advance(done, len(items), "")

            return self.cluster.map(function, items, poll, gpus)

    def map_on_gpus(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return self.map(function, items, self.gpus_for_a_task())

    def gpus_for_a_task(self) -> int:
        """One, if there are any and the recipe allows them."""
        present = any(node["Resources"].get("GPU") for node in self.cluster.nodes())
        return int(present and self.recipe.compute.device != "cpu")

    def map_into(self, attempt: Attempt, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """The same, for a function that writes files of `attempt` from where it runs."""
        results = self.map(lambda item: (function(item), attempt.files), items)
        for _, files in results:
            attempt.files |= files
        return [result for result, _ in results]

    @contextmanager
    def alone(self, key: str) -> Iterator[None]:
        """Wait until no other run, here or on another machine, is at work on `key`."""
        told: set[Process] = set()

        def waiting(holder: Process) -> None:
            self.check()
            if holder not in told:
                told.add(holder)
                self.note(f"waiting for process {holder.pid} on {holder.host}, which is making it")

        with lease(self.store / "leases" / key, waiting):
            yield

    def needs(self, *folders: str) -> None:
        """Keep `gc` away from these folders of the store."""
        if new := [name for name in dict.fromkeys(folders) if name not in self.record.uses]:
            self.record.uses += new
            self.record.share()

    def did_work(self) -> None:
        self._built = True

    @property
    def rerunning(self) -> bool:
        return self.stage.name in self.record.rerun

    def report(self, summary: str, artifact: Artifact | None = None, **facts: object) -> None:
        """Give the stage its line on the terminal, and its entry in the `--json` result."""
        entry = self.record.stages[self.stage.name]
        entry.summary, entry.facts = summary, facts
        entry.path = str(artifact.folder) if artifact else None

    def note(self, message: str) -> None:
        self.log.info("%s: %s", self.stage.name, message)
        self.terminal.say((f"  {self.stage.name:<{NAME_WIDTH}} {message}", "dim"))

    def warn(self, message: str) -> None:
        self.log.warning("%s", message)
        self.terminal.warn(message)
        self.tracker.tags({f"warning.{self.stage.name}": message})

    def ask_to_stop(self, signal_number: int) -> None:
        self._signal = self._signal or signal_number

    @property
    def stop_cause(self) -> str | None:
        if self.sweep and self.sweep.stop_cause:
            return self.sweep.stop_cause
        if self._signal:
            return f"Stopped by {signal.Signals(self._signal).name}."
        return "Stopped at the time limit." if time.monotonic() > self._deadline else None

    def check(self) -> None:
        """Stop here if asked to. Stages call it wherever that loses nothing."""
        if cause := self.stop_cause:
            raise Stopped(cause)

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.check()
            time.sleep(0.1)


def stage(version: int) -> Callable[[StageFunction[P, R]], StageFunction[P, R]]:
    """Make a function whose first argument is the run a stage, named after the function."""

    def decorate(function: StageFunction[P, R]) -> StageFunction[P, R]:
        @wraps(function)
        def performed(run: Run, /, *args: P.args, **kwargs: P.kwargs) -> R:
            this = Stage(function.__name__, version)
            return run.perform(this, lambda: function(run, *args, **kwargs))

        return performed

    return decorate


def _publish(job: tuple[Slot, Spec, Make]) -> Artifact:
    slot, spec, make = job
    with slot.attempt() as attempt:
        make(attempt)
        return attempt.publish(spec)
