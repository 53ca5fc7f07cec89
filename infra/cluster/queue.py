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
    """A run's entry in the cluster's queue: what it asks for, and whether its turn has come."""

    arrival: float
    run: str
    kind: str  # CPU or GPU
    amount: float  # the most that the run will use
    served: bool = False


class Place:
    """A run's place in the queue: a ticket that all runs can see, until this run leaves."""

    def __init__(self, ticket: Ticket) -> None:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        holder: Any = ray.remote(num_cpus=0, max_restarts=-1, label_selector=here)(_Holder)
        self._actor = holder.options(name=json.dumps(ticket), namespace=NAMESPACE).remote()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.leave()

    def leave(self) -> None:
        """Withdraw the ticket from the queue."""
        ray.kill(self._actor)


class _Holder:
    """An empty Ray actor, whose name carries a ticket."""


def take_turn(
    run: str, arrival: float, workers: Workers, seconds: float, waiting: Callable[[str], None]
) -> Place:
    """Wait in the cluster's queue for this run's turn, and return the place that holds it.

    The turn lasts until the place is left. During the wait, `waiting` is told the reason, and may
    raise. A cluster that is too small, and starts no node for `seconds`, is refused.
    """
    per_worker = workers.resources[workers.kind]
    ticket = Ticket(arrival, run, workers.kind, workers.most * per_worker)
    need = workers.least * per_worker

    def obstacle() -> str | None:
        total = ray.cluster_resources().get(ticket.kind, 0)
        return reason_to_wait(ticket, need, tickets(), total)

    with Place(ticket):
        while True:
            # The first in line asks Ray, which knows of other jobs too, and may add nodes.
            free = ray.available_resources().get(ticket.kind, 0)
            if not obstacle() or (free < need and not _ahead_of(ticket, tickets())):
                check_resources(workers, seconds, lambda why: waiting(obstacle() or why))
            reason = obstacle()
            if not reason:
                turn = Place(ticket._replace(served=True))
                reason = obstacle()  # Another run may have come in the same moment.
                if not reason:
                    return turn
                turn.leave()
            waiting(reason)
            time.sleep(POLL_SECONDS)


def tickets() -> list[Ticket]:
    """Return the tickets of all runs on the cluster, in their order of arrival."""
    actors: Any = ray.util.list_named_actors(all_namespaces=True)
    names = [actor["name"] for actor in actors if actor["namespace"] == NAMESPACE]
    return sorted(Ticket(*json.loads(name)) for name in names)


def reason_to_wait(ticket: Ticket, need: float, everyone: list[Ticket], total: float) -> str | None:
    """Say why a run must wait for `need` of the cluster's `total`, or return None if it need not.

    A run that is served keeps its share between its stages, when Ray counts that as free.
    """
    served = [
        other
        for other in everyone
        if other.served and other.kind == ticket.kind and other.run != ticket.run
    ]
    ahead = _ahead_of(ticket, everyone)
    in_use = sum(other.amount for other in served)
    has_room = not served or round(in_use + need, 3) <= total
    if has_room and not ahead:
        return None
    place = f"Number {len(ahead) + 1} in the queue"
    reason = f"{place} for {need:g} of the cluster's {total:g} {ticket.kind}."
    if served:
        reason += f" In use by {', '.join(other.run for other in served)}."
    return reason


def _ahead_of(ticket: Ticket, everyone: list[Ticket]) -> set[str]:
    """Return the names of the other runs that came earlier and still wait for the same resource."""
    earlier = {other.run for other in everyone if other.kind == ticket.kind and other < ticket}
    served = {other.run for other in everyone if other.served}
    return earlier - served - {ticket.run}
