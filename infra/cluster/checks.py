"""What Ray would wait for without end, or fail on much later, on a cluster that is not ours."""

import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from ... import InputError, RunError
from ..storage.folder import Folder
from .autoscaler import autoscaler
from .gpus import TO_THE_CPU, Gpu, usable_gpus
from .workers import ComputeSettings, Workers, plan_workers

R = TypeVar("R")
PROBE_SECONDS = 60
POLL_SECONDS = 2


def working_nodes() -> dict[str, dict[str, Any]]:
    """The living nodes that can be given work, by id."""
    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return {n["NodeID"]: n for n in nodes if n["Resources"].keys() & {"CPU", "GPU"}}


def check_size(settings: ComputeSettings, nodes: list[dict[str, float]]) -> None:
    """Refuse a cluster that is too small and does not grow, before the data takes its hours."""
    workers = plan_workers(settings, nodes, can_grow=True)
    if _is_large_enough(workers):
        return
    deadline = time.monotonic() + settings.wait_seconds
    with _asking_for(workers):
        while not (_is_large_enough(workers) or autoscaler().is_starting_nodes):
            if time.monotonic() > deadline:
                raise _too_small(workers)
            time.sleep(0.5)


def check_resources(workers: Workers, seconds: float, waiting: Callable[[str], None]) -> None:
    """Return once the workers have room, however long the cluster is busy.

    Until then `waiting` is told why not, and may raise. A cluster that is too small, and starts no
    node for `seconds`, is refused: Ray Train would wait for ever.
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
        if autoscaler().is_starting_nodes:
            deadline = time.monotonic() + seconds
            waiting(f"{_needs(workers)}. Its autoscaler is starting more nodes.")
        elif time.monotonic() > deadline:
            raise _too_small(workers)
        else:
            waiting(f"{_needs(workers)}. More may be on their way.")
        time.sleep(0.5)


def _too_small(workers: Workers) -> InputError:
    if workers.on_gpu and not any(node.get("GPU") for node in _resources()):
        return InputError(
            f"{_needs(workers)}. No node has been started for them. Raise compute.wait_seconds if "
            f"one is on its way. {TO_THE_CPU}"
        )
    return InputError(
        f"{_needs(workers)}. Lower compute.workers, or raise compute.wait_seconds if more are on "
        "their way."
    )


def _resources() -> list[dict[str, float]]:
    return [node["Resources"] for node in working_nodes().values()]


def _is_large_enough(workers: Workers) -> bool:
    return sum(map(workers.room_on, _resources())) >= workers.least


def _needs(workers: Workers) -> str:
    kind, total = workers.kind, sum(node.get(workers.kind, 0) for node in _resources())
    each = f"{workers.resources[kind]:g} {kind}"
    return f"Training needs {workers.least} x {each}, and the cluster has {total:g}"


def on_each_node(
    function: Callable[[dict[str, float]], R],
    resource: str | None = None,
    *,
    besides: Collection[str] = (),
    seconds: float = PROBE_SECONDS,
    poll: Callable[[], None] = lambda: None,
) -> Iterator[tuple[str, R | Exception]]:
    """The address of each node that has the resource, and what `function` of its resources gave.

    The calls reserve nothing, so a busy cluster answers too. A process that has touched a GPU ends.
    `besides` holds the ids of nodes to leave out. `poll` is called during a wait, and may raise.
    """
    nodes = {
        id: node
        for id, node in working_nodes().items()
        if id not in besides and (not resource or resource in node["Resources"])
    }
    task: Any = ray.remote(num_cpus=0, max_calls=int(resource == "GPU"))(lambda it: function(it))
    answers = {
        id: task.options(label_selector={"ray.io/node-id": id}).remote(node["Resources"])
        for id, node in nodes.items()
    }
    for id, answer in answers.items():
        deadline = time.monotonic() + seconds
        while not (has_answered := bool(ray.wait([answer], timeout=0.5)[0])):
            if time.monotonic() > deadline or id not in working_nodes():
                break
            poll()
        found: R | Exception = TimeoutError(f"It gave no answer within {seconds:g} s.")
        try:
            found = ray.get(answer) if has_answered else found
        except ray.exceptions.RayError as error:
            found = getattr(error, "cause", error)
        if not isinstance(found, Exception) or id in working_nodes():  # or else it has just died
            yield nodes[id]["NodeManagerAddress"], found


def check_store(store: Folder, besides: Collection[str] = ()) -> None:
    """Every node has to find a file that has just been written from here."""
    probes, name = store / "probes", uuid.uuid4().hex
    probes.write(name, b"")
    try:
        for node, found in on_each_node(lambda _: probes.info(name).is_file, besides=besides):
            if found is not True:
                problem = str(found or "it is not there").strip().splitlines()[-1].rstrip(".")
                raise InputError(
                    f"The Ray node {node} cannot see the store {store}: {problem}. Set "
                    "compute.storage to a path or a URI that every node can read and write."
                )
    finally:
        probes.remove(name)


def check_gpus(
    seconds: float, besides: Collection[str] = (), poll: Callable[[], None] = lambda: None
) -> dict[str, list[Gpu]]:
    """The GPUs at each node's address. Ray may count some that training would fail on.

    A node has `seconds` to answer, as a first kernel can take minutes to load or to compile.
    """
    gpus: dict[str, list[Gpu]] = {}
    answers = on_each_node(
        lambda has: usable_gpus(int(has["GPU"])), "GPU", besides=besides, seconds=seconds, poll=poll
    )
    for node, found in answers:
        if isinstance(found, TimeoutError):
            raise RunError(
                f"The GPUs on {node} have run no kernel within {seconds:g} s. Look at `nvidia-smi` "
                f"there, or raise compute.stall_seconds. {TO_THE_CPU}"
            )
        if isinstance(found, Exception):
            advice = "" if isinstance(found, InputError) else f" {TO_THE_CPU}"
            raise InputError(f"Ray counts GPUs on {node} that PyTorch cannot use. {found}{advice}")
        gpus.setdefault(node, []).extend(found)
    return gpus
