"""The queue for a cluster's GPUs, or for its CPUs, in the order of arrival.

Ray serves whichever request fits first, so a large run could wait for ever. Prefect's concurrency
limits keep no order either, and runs that share a cluster need not share a Prefect server. So each
run has a ticket in Ray itself: the name of an actor that uses no resource, and dies with the run.
"""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import ray

from .checks import POLL_SECONDS, check_resources
from .workers import Workers

NAMESPACE = "attnflow-queue"


class Ticket(NamedTuple):
    arrival: float
    run: str
    kind: str  # CPU or GPU
    amount: float  # the most that the run will use
    served: bool = False


class Place:
    """A ticket that all runs can see, until the run leaves."""

    def __init__(self, ticket: Ticket) -> None:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        holder: Any = ray.remote(num_cpus=0, max_restarts=-1, label_selector=here)(_Holder)
        self._actor = holder.options(name=json.dumps(ticket), namespace=NAMESPACE).remote()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.leave()

    def leave(self) -> None:
        ray.kill(self._actor)


class _Holder:
    pass


def take_turn(
    run: str, arrival: float, workers: Workers, seconds: float, waiting: Callable[[str], None]
) -> Place:
    """Return once it is this run's turn, which lasts until it leaves its place.

    Until then `waiting` is told why not, and may raise. `seconds` is as for `check_resources`.
    """
    each = workers.resources[workers.kind]
    ticket, need = Ticket(arrival, run, workers.kind, workers.most * each), workers.least * each

    def obstacle() -> str | None:
        total = ray.cluster_resources().get(ticket.kind, 0)
        return reason_to_wait(ticket, need, tickets(), total)

    with Place(ticket):
        while True:
            # The first in line asks Ray, which knows of other jobs too, and may add nodes.
            free = ray.available_resources().get(ticket.kind, 0)
            if not obstacle() or (free < need and not _ahead_of(ticket, tickets())):
                check_resources(workers, seconds, lambda why: waiting(obstacle() or why))
            if not (why := obstacle()):
                turn = Place(ticket._replace(served=True))
                if not (why := obstacle()):  # or else another has come in the same moment
                    return turn
                turn.leave()
            waiting(why)
            time.sleep(POLL_SECONDS)


def tickets() -> list[Ticket]:
    actors: Any = ray.util.list_named_actors(all_namespaces=True)
    return sorted(Ticket(*json.loads(a["name"])) for a in actors if a["namespace"] == NAMESPACE)


def reason_to_wait(mine: Ticket, need: float, everyone: list[Ticket], total: float) -> str | None:
    """A run that is served keeps its share between its stages, when Ray counts that as free."""
    served = [t for t in everyone if t.served and t.kind == mine.kind and t.run != mine.run]
    ahead = _ahead_of(mine, everyone)
    if not ahead and (not served or round(sum(t.amount for t in served) + need, 3) <= total):
        return None
    holders = f" In use by {', '.join(t.run for t in served)}." * bool(served)
    place = f"Number {len(ahead) + 1} in the queue"
    return f"{place} for {need:g} of the cluster's {total:g} {mine.kind}.{holders}"


def _ahead_of(mine: Ticket, everyone: list[Ticket]) -> set[str]:
    earlier = {t.run for t in everyone if t.kind == mine.kind and t < mine}
    return earlier - {t.run for t in everyone if t.served} - {mine.run}
