"""What Ray would wait for without end, or fail on much later, on a cluster that is not ours."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from ... import InputError
from ..storage.folder import Folder
from .gpus import usable_gpus
from .workers import ComputeSettings, Workers, plan_workers

R = TypeVar("R")
PROBE_SECONDS, POLL_SECONDS = 60, 2


def working_nodes() -> dict[str, dict[str, Any]]:
    """The living nodes that can be given work, by id."""
    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return {n["NodeID"]: n for n in nodes if n["Resources"].keys() & {"CPU", "GPU"}}


def check_size(settings: ComputeSettings) -> None:
    """A cluster that is too small is refused before the hours that the data may take."""
    workers = plan_workers(settings, _resources(), can_grow=True)
    if not _is_large_enough(workers):
        with _asking_for(workers):
            _wait_for_nodes(workers, settings.wait_seconds, lambda _: None)


def check_resources(workers: Workers, seconds: float, waiting: Callable[[str], None]) -> None:
    """Return once the workers have room, however long the cluster is busy.

    Until then `waiting` is told why not, and may raise. A cluster that is too small, and stays so
    for `seconds`, is refused: Ray Train would wait for ever.
    """
    with _asking_for(workers) as request:
        while not request.wait(POLL_SECONDS):
            _wait_for_nodes(workers, seconds, waiting)
            waiting(f"{_needs(workers)}. Other jobs are using them.")


@contextmanager
def _asking_for(workers: Workers) -> Iterator[PlacementGroup]:
    """Ray grants all of it or none. Asking also wakes a cluster that scales itself."""
    request = placement_group([workers.resources] * workers.least)
    try:
        yield request
    finally:
        remove_placement_group(request)
        time.sleep(0.5)  # until Ray counts them as free again


def _wait_for_nodes(workers: Workers, seconds: float, waiting: Callable[[str], None]) -> None:
    deadline = time.monotonic() + seconds
    while not _is_large_enough(workers):
        if time.monotonic() > deadline:
            raise InputError(
                f"{_needs(workers)}. Lower compute.workers, or raise compute.wait_seconds if more "
                "are on their way."
            )
        waiting(f"{_needs(workers)}. More may be on their way.")
        time.sleep(0.5)


def _resources() -> list[dict[str, float]]:
    return [node["Resources"] for node in working_nodes().values()]


def _is_large_enough(workers: Workers) -> bool:
    return sum(map(workers.room_on, _resources())) >= workers.least


def _needs(workers: Workers) -> str:
    kind, total = workers.kind, sum(node.get(workers.kind, 0) for node in _resources())
    each = f"{workers.resources[kind]:g} {kind}"
    return f"Training needs {workers.least} x {each}, and the cluster has {total:g}"


def on_each_node(
    function: Callable[[dict[str, float]], R], resource: str | None = None
) -> Iterator[tuple[str, R | Exception]]:
    """The address of each node that has the resource, and what `function` of its resources gave.

    The calls reserve nothing, so a busy cluster answers too. A process that has touched a GPU ends.
    """
    nodes = {
        id: n for id, n in working_nodes().items() if not resource or resource in n["Resources"]
    }
    task: Any = ray.remote(num_cpus=0, max_calls=int(resource == "GPU"))(lambda it: function(it))
    answers = {
        id: task.options(label_selector={"ray.io/node-id": id}).remote(node["Resources"])
        for id, node in nodes.items()
    }
    for id, answer in answers.items():
        try:
            yield nodes[id]["NodeManagerAddress"], ray.get(answer, timeout=PROBE_SECONDS)
        except ray.exceptions.RayError as error:
            if id in working_nodes():  # or else it has just died
                yield nodes[id]["NodeManagerAddress"], getattr(error, "cause", error)


def check_store(store: Folder) -> None:
    """Every node has to find a file that has just been written from here."""
    probes, name = store / "probes", uuid.uuid4().hex
    probes.write(name, b"")
    try:
        for node, found in on_each_node(lambda _: probes.info(name).is_file):
            if found is not True:
                problem = str(found or "it is not there").strip().splitlines()[-1].rstrip(".")
                raise InputError(
                    f"The Ray node {node} cannot see the store {store}: {problem}. Set "
                    "compute.storage to a path or a URI that every node can read and write."
                )
    finally:
        probes.remove(name)


def check_gpus() -> dict[str, list[str]]:
    """The names of each node's GPUs. Ray may count some that training would fail on."""
    names: dict[str, list[str]] = {}
    for node, found in on_each_node(lambda has: usable_gpus(int(has["GPU"])), "GPU"):
        if isinstance(found, Exception):
            raise InputError(f"Ray counts GPUs on {node} that PyTorch cannot use. {found}")
        names.setdefault(node, []).extend(found)
    return names
