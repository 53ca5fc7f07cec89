"""Stages as Prefect tasks, and the context that each one works in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from operator import call
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE

from ...infra.cluster.connection import Cluster
from ...infra.cluster.workers import ComputeSettings
from ...infra.outages import is_outage
from ...infra.storage.artifact import Artifact, Miss, Spec
from ...infra.tracking.tracker import Tracker
from ..console.terminal import Advance
from ..records.record import Record
from ..records.resolved_inputs import Pins
from .cache import Cache, Make
from .log import StageLog
from .queue_slot import Turn
from .stop import StopRequest

if TYPE_CHECKING:
    import pyarrow as pa

    from ...infra.cluster.datasets import ShardDataset

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

RETRY_SECONDS = [2.0, 10.0, 30.0]


@dataclass(frozen=True)
class Context:
    """All that a stage has beside its arguments. None of it may decide the result."""

    run: Record  # to read
    pins: Pins
    compute: ComputeSettings
    cache: Cache
    cluster: Cluster
    tracker: Tracker
    log: StageLog
    stop: StopRequest
    turn: Turn

    @property
    def gpus(self) -> int:
        """How many GPUs a task that runs a model takes: one if training does, or else none."""
        if self.compute.device == "auto":
            return int(self.cluster.total("GPU") > 0)
        return int(self.compute.device == "cuda")

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    @contextmanager
    def progress(self) -> Iterator[Advance]:
        """A progress bar, at which the stage also stops if it is asked to."""

        def advance(done: float, total: float | None, words: str) -> None:
            self.stop.check()
            move(done, total, words)

        with self.log.progress() as move:
            yield advance

    def read_shards(self, readers: Sequence[Callable[[], "pa.Table"]]) -> "ShardDataset":
        self.cluster.connect()
        from ...infra.cluster.datasets import ShardDataset  # a cached run imports no Ray

        return ShardDataset(self.cluster, self.progress, readers)

    def map(self, function: Callable[[T], R], items: Sequence[T], gpus: float = 0) -> list[R]:
        with self.progress() as advance:
            return self.cluster.map(function, items, advance, gpus)

    def build_on_cluster(self, jobs: Sequence[tuple[Spec, Make]]) -> list[Artifact]:
        """Like `cache.build`, with a Ray task for each artifact that is missing."""

        def make_all(misses: dict[int, Miss]) -> None:
            self.map(call, [partial(miss.publish, jobs[n][1]) for n, miss in misses.items()])

        return self.cache.build_all([spec for spec, _ in jobs], make_all)


# What calling a stage does: a run's runner runs it, and a dry run's only asks the cache.
RUNNER: ContextVar[Callable[..., Any]] = ContextVar("runner")
CONTEXT: ContextVar[Context] = ContextVar("context")
WITHIN_TASK: ContextVar[Callable[[Callable[[], Any]], Any]] = ContextVar("within_task")
current_context = CONTEXT.get


class Stage(Task[..., Any]):
    def __init__(self, function: Callable[..., Any], version: int, always: str) -> None:
        @wraps(function)
        def attempt(*arguments: Any, **keywords: Any) -> Any:
            return WITHIN_TASK.get()(partial(function, *arguments, **keywords))

        self.function, self.key_version, self.always = function, version, always
        super().__init__(
            attempt,
            task_run_name=function.__name__,
            version=str(version),
            cache_policy=NO_CACHE,  # the store is the cache
            persist_result=False,
            retries=len(RETRY_SECONDS),
            retry_delay_seconds=RETRY_SECONDS,
            retry_condition_fn=lambda _, __, state: is_outage(state.data),
        )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return RUNNER.get()(self, *arguments, **keywords)


def stage(version: int, always: str = "") -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function a stage. Its name is that of its file, and of its folder in the store.

    Raise `version` when the same settings and inputs give another output. `always` says why a stage
    that acts outside the store is never known to be cached, and so is left out of a dry run.
    """
    return lambda function: cast(Any, Stage(function, version, always))


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
