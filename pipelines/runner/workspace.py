"""The workspace: all that a stage has beside its arguments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import call
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ...infra.cluster.workers import ComputeSettings
from ...infra.home import Home
from ...infra.storage.artifact import Artifact, Miss, Spec
from ..console.terminal import Advance
from ..records.resolved_inputs import ResolvedInputs
from .cache import Cache, Make
from .executor import Dataset, Executor, ShardReader
from .report import Report
from .stop import StopRequest

T = TypeVar("T")
R = TypeVar("R")


class LiveLog(Protocol):
    """Where a stage sends what cannot wait until it returns."""

    def note(self, message: str) -> None:
        """Show a remark at once."""

    def warn(self, message: str) -> None:
        """Show a warning at once."""

    def send(self, report: Report) -> None:
        """Show, log and record a report at once, so that it stands even if the stage then fails."""

    def progress(self) -> AbstractContextManager[Advance]:
        """Show a progress bar within the block, and yield the function that advances it."""


@dataclass(frozen=True)
class RunInfo:
    """What a stage may know of its run, to label and to link what it reports."""

    name: str
    recipe: dict[str, Any]  # as a document, with what it has inherited so far
    folder: Path
    command: str = ""  # that runs it again
    attempt: int = 1
    run_id: str | None = None  # MLflow's; a dry run has none
    experiment_id: str | None = None
    has_won: bool = False  # whether an earlier attempt made its model the champion
    is_unchosen_trial: bool = False  # whether it is a sweep's run that is not to be registered
    is_dry_run: bool = False


@dataclass(frozen=True)
class Workspace:
    """The store, the machines and the live log that one stage works with.

    Nothing here may decide what the stage makes, except `resolved`. The stage fills that in as it
    chooses an input, and a retry finds the choice there even if the stage has failed since.
    """

    home: Home
    run: RunInfo
    resolved: ResolvedInputs
    compute: ComputeSettings
    cache: Cache
    executor: Executor
    live: LiveLog
    stop: StopRequest

    @property
    def stage(self) -> str:
        """The name of the stage that works here."""
        return self.cache.stage

    def total(self, resource: str) -> int:
        """Return how much of a resource, "CPU" or "GPU", the run may use on all nodes together."""
        return int(sum(node.get(resource, 0) for node in self.executor.nodes()))

    @property
    def gpus(self) -> int:
        """How many GPUs a task that runs a model takes: one if training uses GPUs, or else none."""
        if self.compute.device == "auto":
            return int(self.total("GPU") > 0)
        return int(self.compute.device == "cuda")

    @property
    def device(self) -> str:
        """The device on which a task runs a model: "cuda" or "cpu"."""
        return "cuda" if self.gpus else "cpu"

    @contextmanager
    def progress(self) -> Iterator[Advance]:
        """Show a progress bar, and yield a function that advances it or heeds a request to stop."""
        with self.live.progress() as move_bar:

            def advance(done: float, total: float | None, text: str) -> None:
                self.stop.check()
                move_bar(done, total, text)

            yield advance

    def read_shards(self, readers: Sequence[ShardReader]) -> Dataset:
        """Return a dataset with a shard for each reader, for one pass on the workers."""
        return self.executor.read_shards(readers, self.progress)

    def map(self, function: Callable[[T], R], items: Sequence[T], gpus: float = 0) -> list[R]:
        """Call `function` on each item in a task of its own, and return the results in order."""
        with self.progress() as advance:
            return self.executor.map(function, items, advance, gpus)

    def build_on_cluster(self, jobs: Sequence[tuple[Spec, Make]]) -> list[Artifact]:
        """Return the artifact of each spec, from the store or else made by a task of its own."""

        def make_all(misses: dict[int, Miss]) -> None:
            makers = [make for _, make in jobs]
            self.map(call, [partial(miss.publish, makers[job]) for job, miss in misses.items()])

        return self.cache.build_all([spec for spec, _ in jobs], make_all)
