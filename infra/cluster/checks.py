"""What Ray would wait for without end, or fail on much later, on a cluster that is not ours."""

import time
import uuid
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from ... import InputError
from ..storage.folder import Folder
from .workers import ComputeSettings, Workers, plan_workers

PROBE_SECONDS = 60


def working_nodes() -> dict[str, dict[str, Any]]:
    """The living nodes that can be given work, by id."""
    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return {n["NodeID"]: n for n in nodes if n["Resources"].keys() & {"CPU", "GPU"}}


def check_size(settings: ComputeSettings) -> None:
    """A cluster that is too small is refused before the hours that the data may take."""
    nodes = [node["Resources"] for node in working_nodes().values()]
    workers = plan_workers(settings, nodes, can_grow=True)
    if sum(map(workers.room_on, nodes)) < workers.least:
        check_resources(workers, settings.wait_seconds)


def check_resources(workers: Workers, seconds: float) -> None:
    """Ray Train would wait for ever. Asking for them also wakes a cluster that scales itself."""
    reservation = placement_group([workers.resources] * workers.least)
    try:
        if reservation.wait(seconds):
            return
    finally:
        remove_placement_group(reservation)
        time.sleep(0.5)  # until Ray counts them as free again
    kind = workers.kind
    total, free = (each().get(kind, 0) for each in (ray.cluster_resources, ray.available_resources))
    raise InputError(
        f"Training needs {workers.least} x {workers.resources[kind]:g} {kind}, and the cluster has "
        f"{total:g}, {free:g} of them free. Lower compute.workers, or raise compute.wait_seconds "
        "if more are on their way."
    )


def check_store(store: Folder) -> None:
    """Every node has to find a file that has just been written from here."""
    probes, name, nodes = store / "probes", uuid.uuid4().hex, working_nodes()
    look = ray.remote(num_cpus=0)(lambda: probes.info(name).is_file)
    probes.write(name, b"")
    try:
        answers = {id: look.options(label_selector={"ray.io/node-id": id}).remote() for id in nodes}
        for id, answer in answers.items():
            if (problem := _problem(answer)) and id in working_nodes():  # it may just have died
                raise InputError(
                    f"The Ray node {nodes[id]['NodeManagerAddress']} cannot see the store {store}: "
                    f"{problem}. Set compute.storage to a path or a URI that every node can read "
                    "and write."
                )
    finally:
        probes.remove(name)


def _problem(answer: "ray.ObjectRef[bool]") -> str | None:
    try:
        return None if ray.get(answer, timeout=PROBE_SECONDS) else "it is not there"
    except ray.exceptions.RayError as error:
        return str(error).strip().splitlines()[-1].rstrip(".")
