"""Stages as Prefect tasks: which faults are worth another try, and how long to wait for it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE

from ...infra.storage.folder import is_lasting

if TYPE_CHECKING:
    from .context import Run

R = TypeVar("R")

RETRY_SECONDS = [2.0, 10.0, 30.0]


def is_passing(error: BaseException) -> bool:
    """The network, object storage and lost workers all fail as an OSError."""
    return isinstance(error, OSError) and not is_lasting(error)


def as_task(name: str, work: Callable[[], R], run: "Run") -> R:
    def worth_retrying(_: Any, __: Any, state: Any) -> bool:
        if retry := is_passing(state.data) and not run.stop_cause:
            run.note(f"trying again after: {state.data}")
        return retry

    # The store is the cache. Prefect's would return the path of a file that has been deleted.
    @task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=worth_retrying,
    )
    def stage() -> None:
        run.check()
        results.append(work())  # not returned: Prefect would search through all of it

    results: list[R] = []
    stage()
    return results[0]
