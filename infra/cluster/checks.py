"""Checks of a Ray cluster's size, store and GPUs, where Ray would wait for ever or fail late."""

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
    """Return Ray's description of each living node that has CPUs or GPUs, by node id."""
    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node for node in nodes if node["Resources"].keys() & {"CPU", "GPU"}}


def check_size(settings: ComputeSettings, nodes: list[dict[str, float]]) -> None:
    """Refuse a cluster that is too small and does not grow, before the data takes its hours."""
    workers = plan_workers(settings, nodes, can_grow=True)
    if _is_large_enough(workers):
        return
    deadline = time.monotonic() + settings.wait_seconds
    with _asking_for(workers):
        while not (_is_large_enough(workers) or autoscaler().is_starting_nodes):
            if time.monotonic() > deadline:
                raise _too_small_error(workers)
            time.sleep(0.5)


def check_resources(workers: Workers, seconds: float, waiting: Callable[[str], None]) -> None:
    """Return once the workers have room, however long the cluster is busy.

    Until then `waiting` is told why not, and may raise. A cluster that is too small, and starts no
    node for `seconds`, is refused: Ray Train would wait for ever.
    """
    with _asking_for(workers) as request:
        while not request.wait(POLL_SECONDS):
            _wait_for_nodes(workers, seconds, waiting)
            waiting(f"{_describe_need(workers)}. Other jobs are using them.")


@contextmanager
def _asking_for(workers: Workers) -> Iterator[PlacementGroup]:
    """Ask Ray for the least number of workers' resources for the block, and yield the request.

    Ray grants all of it or none. Asking also wakes a cluster that scales itself.
    """
    request = placement_group([workers.resources] * workers.least)
    try:
        yield request
    finally:
        remove_placement_group(request)
        time.sleep(0.5)  # until Ray counts them as free again


def _wait_for_nodes(workers: Workers, seconds: float, waiting: Callable[[str], None]) -> None:
    """Wait until the cluster is large enough, or raise InputError if it stops growing.

    It may start no node for `seconds` before it is given up.
    """
    deadline = time.monotonic() + seconds
    while not _is_large_enough(workers):
        if autoscaler().is_starting_nodes:
            deadline = time.monotonic() + seconds
            waiting(f"{_describe_need(workers)}. Its autoscaler is starting more nodes.")
        elif time.monotonic() > deadline:
            raise _too_small_error(workers)
        else:
            waiting(f"{_describe_need(workers)}. More may be on their way.")
        time.sleep(0.5)


def _too_small_error(workers: Workers) -> InputError:
    """Return the error, with advice, for a cluster that cannot hold the workers."""
    need = _describe_need(workers)
    if workers.on_gpu and not any(node.get("GPU") for node in _resources()):
        return InputError(
            f"{need}. No node has been started for them. Raise compute.wait_seconds if one is on "
            f"its way. {TO_THE_CPU}"
        )
    return InputError(
        f"{need}. Lower compute.workers, or raise compute.wait_seconds if more are on their way."
    )


def _resources() -> list[dict[str, float]]:
    """Return the total resources of each working node."""
    return [node["Resources"] for node in working_nodes().values()]


def _is_large_enough(workers: Workers) -> bool:
    """Return whether the nodes, were they idle, could hold the least number of workers."""
    return sum(map(workers.room_on, _resources())) >= workers.least


def _describe_need(workers: Workers) -> str:
    """Return a clause that says what the workers need, and what the cluster has."""
    kind = workers.kind
    total = sum(node.get(kind, 0) for node in _resources())
    per_worker = f"{workers.resources[kind]:g} {kind}"
    return f"Training needs {workers.least} x {per_worker}, and the cluster has {total:g}"


def on_each_node(
    function: Callable[[dict[str, float]], R],
    resource: str | None = None,
    *,
    besides: Collection[str] = (),
    seconds: float = PROBE_SECONDS,
    poll: Callable[[], None] = lambda: None,
) -> Iterator[tuple[str, R | Exception]]:
    """Call `function` on every node, and yield each node's address with the result or the error.

    The function is given the node's resources. Only nodes that have `resource` take part, and none
    whose id is in `besides`. `poll` is called during a wait, and may raise.

    The calls reserve nothing, so a busy cluster answers too. A process that has touched a GPU ends.
    """
    nodes = {
        node_id: node
        for node_id, node in working_nodes().items()
        if node_id not in besides and (not resource or resource in node["Resources"])
    }
    calls_per_process = 1 if resource == "GPU" else 0  # Ray takes 0 for no limit.
    remote = ray.remote(num_cpus=0, max_calls=calls_per_process)
    task: Any = remote(lambda resources: function(resources))
    answers = {
        node_id: task.options(label_selector={"ray.io/node-id": node_id}).remote(node["Resources"])
        for node_id, node in nodes.items()
    }
    for node_id, answer in answers.items():
        result = _wait_for_answer(answer, node_id, seconds, poll)
        has_just_died = isinstance(result, Exception) and node_id not in working_nodes()
        if not has_just_died:
            yield nodes[node_id]["NodeManagerAddress"], result


def _wait_for_answer(answer: Any, node_id: str, seconds: float, poll: Callable[[], None]) -> Any:
    """Return the result of a Ray task on a node, or its error, or a TimeoutError if none comes."""
    deadline = time.monotonic() + seconds
    while True:
        ready, _ = ray.wait([answer], timeout=0.5)
        if ready:
            break
        if time.monotonic() > deadline or node_id not in working_nodes():
            return TimeoutError(f"It gave no answer within {seconds:g} s.")
        poll()
    try:
        return ray.get(answer)
    except ray.exceptions.RayError as error:
        return getattr(error, "cause", error)


def check_store(store: Folder, besides: Collection[str] = ()) -> None:
    """Raise InputError unless every node sees a file that this machine writes to the store.

    `besides` holds the ids of nodes to leave out.
    """
    probes = store / "probes"
    name = uuid.uuid4().hex
    probes.write(name, b"")
    try:
        for node, result in on_each_node(lambda _: probes.info(name).is_file, besides=besides):
            if result is not True:
                problem = str(result or "it is not there").strip().splitlines()[-1].rstrip(".")
                raise InputError(
                    f"The Ray node {node} cannot see the store {store}: {problem}. Set "
                    "compute.storage to a path or a URI that every node can read and write."
                )
    finally:
        probes.remove(name)


def check_gpus(
    seconds: float, besides: Collection[str] = (), poll: Callable[[], None] = lambda: None
) -> dict[str, list[Gpu]]:
    """Run a kernel on every GPU that Ray counts, and return the GPUs by their node's address.

    A GPU that training would fail on raises an error. A node has `seconds` to answer, as a first
    kernel can take minutes to load or to compile.
    """
    gpus: dict[str, list[Gpu]] = {}
    answers = on_each_node(
        lambda resources: usable_gpus(int(resources["GPU"])),
        "GPU",
        besides=besides,
        seconds=seconds,
        poll=poll,
    )
    for node, result in answers:
        if isinstance(result, TimeoutError):
            raise RunError(
                f"The GPUs on {node} have run no kernel within {seconds:g} s. Look at `nvidia-smi` "
                f"there, or raise compute.stall_seconds. {TO_THE_CPU}"
            )
        if isinstance(result, Exception):
            advice = "" if isinstance(result, InputError) else f" {TO_THE_CPU}"
            raise InputError(f"Ray counts GPUs on {node} that PyTorch cannot use. {result}{advice}")
        gpus.setdefault(node, []).extend(result)
    return gpus
